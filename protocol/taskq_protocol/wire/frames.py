"""The envelopes that travel on sockets, one to a ZeroMQ message."""

from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

from taskq_protocol.errors import TaskqError
from taskq_protocol.messages.administration import UserName
from taskq_protocol.messages.refusals import Refusal
from taskq_protocol.messages.requests import Command, Query
from taskq_protocol.wire import codec

Token = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9-]{1,64}\Z")]
Address = Annotated[str, Meta(max_length=300)]


class Frame(Struct, tag=True, omit_defaults=True):
    pass


class Call(Frame):
    """A client's request. One that is sent again under the same id takes effect once."""

    id: Token
    request: Command | Query
    sudoer: UserName | None = None  # believed only of root on a head


class Reply(Frame):
    TO_ANY_CALL: ClassVar[str] = "*"  # for a call that was turned down without being read
    AGAIN: ClassVar[str] = "!"  # the way to the broker has changed, so repeat what is unanswered

    id: str
    result: Any = None
    refusal: Refusal | None = None


ASK_AGAIN = codec.encode(Reply(Reply.AGAIN))


def refusal_of_any_call(error: TaskqError) -> bytes:
    return codec.encode(Reply(Reply.TO_ANY_CALL, refusal=Refusal.of(error)))


class Forwarded(Frame):
    """An encoded Call, and the local user whom an agent vouches that it came from."""

    ticket: Annotated[bytes, Meta(max_length=255)]
    user: UserName
    call: bytes
    via: Address | None = None  # by which the sender reaches the leader, and so can the user
    is_root: bool = False  # or else the sender's own user; it counts only from a head


class Returned(Frame):
    """The encoded Reply to a forwarded call."""

    ticket: bytes
    reply: bytes
