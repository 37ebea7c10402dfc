"""The envelopes that travel on sockets, one to a ZeroMQ message."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from taskq_protocol.errors import InvalidInput, NotReady, Refused, TaskqError
from taskq_protocol.requests import Command, Query

Token = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9-]{1,64}\Z")]


class Frame(Struct, tag=True, omit_defaults=True):
    pass


class Call(Frame):
    """A client's request. One that is sent again under the same id takes effect once."""

    id: Token
    request: Command | Query


class Refusal(Struct, omit_defaults=True):
    kind: str
    message: str
    hint: str | None = None

    @classmethod
    def of(cls, error: TaskqError) -> "Refusal":
        return cls(type(error).__name__, error.message, error.hint)

    def error(self) -> TaskqError:
        known = {kind.__name__: kind for kind in (InvalidInput, NotReady)}
        return known.get(self.kind, Refused)(self.message, self.hint)


class Reply(Frame):
    id: str
    result: Any = None
    refusal: Refusal | None = None
