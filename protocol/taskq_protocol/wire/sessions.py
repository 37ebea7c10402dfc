"""Sessions between an agent and the broker.

Within a session, messages arrive once and in order, or the session ends. Each new one opens
with a Sync of all that the agent holds, so nothing depends on one message arriving.
"""

import logging
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast, get_args

from msgspec import Meta

from taskq_protocol import limits
from taskq_protocol.messages.attempts import News, Order
from taskq_protocol.messages.nodes import NODE_NAME
from taskq_protocol.messages.whereabouts import Heads, StandingBy
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Frame, Token

log = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 10.0

_NODE_OR_RELAY = NODE_NAME.replace(r"\A", r"\A([^/]{0,128}/)?")

T = TypeVar("T")


class Hello(Frame):
    """Asks for a session. It changes nothing, so a late copy does no harm."""

    node: Annotated[str, Meta(pattern=_NODE_OR_RELAY)]
    state_id: Token
    nonce: Token
    seat: Token | None = None  # the same only for agents that one lock keeps from running together
    answers_roll_calls: bool = False


class Welcome(Frame):
    nonce: Token
    session: Token
    heads: Heads = Heads()


class Unwelcome(Frame):
    nonce: Token
    why: str
    standing_by: StandingBy | None = None


class NewsBatch(Frame):
    """From the agent. An empty one is a heartbeat, which the broker answers."""

    session: Token
    sequence: int
    news: list[News] = []

    @staticmethod
    def salvage(fields: dict[str, Any]) -> None:
        """Known news that is malformed still costs the session, so that a Sync says it again."""
        tags = [kind.__name__ for kind in get_args(News)]
        _keep_only(
            fields.get("news"), lambda it: not isinstance(it, dict) or it.get("type") in tags
        )


class OrderBatch(Frame):
    session: Token
    sequence: int
    orders: list[Order] = []
    heard: int = 0  # the sequence of the agent's latest batch
    roll_call: bool = False  # launches wait for the agent's next batch, so it sends one at once
    heads: Heads | None = None  # if they have changed

    @staticmethod
    def salvage(fields: dict[str, Any]) -> None:
        """An order that only a newer agent would know must not cost the Stop beside it."""
        _keep_only(fields.get("orders"), _is_an_order)


class SessionOver(Frame):
    """The broker does not know this session. The agent asks for another."""

    session: Token


def _keep_only(items: object, is_known: Callable[[Any], bool]) -> None:
    if isinstance(items, list) and len(known := list(filter(is_known, items))) < len(items):
        log.warning(
            "passed over %d messages; has the sender a newer taskq?", len(items) - len(known)
        )
        items[:] = known


def _is_an_order(item: object) -> bool:
    try:
        codec.convert(item, cast(type[object], Order))
    except codec.Malformed:
        return False
    return True


class SequenceGap(Exception):
    """A batch went missing, and the session cannot go on."""


class Session:
    """One end's count of the batches sent and received."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.sent = 0
        self.received = 0

    def pack(self, batch: Callable[[str, int, list[T]], Frame], items: list[T]) -> list[bytes]:
        """The next batches to send: one, unless `items` are too large for a message."""
        data = codec.encode(batch(self.token, self.sent + 1, items))
        if len(data) > limits.MESSAGE_BYTES and (half := len(items) // 2):
            return self.pack(batch, items[:half]) + self.pack(batch, items[half:])
        self.sent += 1
        return [data]

    def accept(self, sequence: int) -> bool:
        """Whether this batch is the next one, rather than a repeat."""
        if sequence > self.received + 1:
            raise SequenceGap
        if sequence <= self.received:
            return False
        self.received = sequence
        return True
