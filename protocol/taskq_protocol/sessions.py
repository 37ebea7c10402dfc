"""Sessions between an agent and the broker.

Within a session, messages arrive once and in order, or the session ends. Each new one opens
with a Sync of all that the agent holds, so nothing depends on one message arriving.
"""

from collections.abc import Callable
from typing import Annotated, TypeVar

from msgspec import Meta

from taskq_protocol import codec, limits
from taskq_protocol.attempts import News, Order
from taskq_protocol.frames import Frame, Token
from taskq_protocol.nodes import NODE_NAME

HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 10.0

_NODE_OR_RELAY = NODE_NAME.replace(r"\A", r"\A([^/]{0,128}/)?")

T = TypeVar("T")


class Hello(Frame):
    """Asks for a session. It changes nothing, so a late copy does no harm."""

    node: Annotated[str, Meta(pattern=_NODE_OR_RELAY)]
    state_id: Token
    nonce: Token


class Welcome(Frame):
    nonce: Token
    session: Token


class Unwelcome(Frame):
    nonce: Token
    why: str


class NewsBatch(Frame):
    """From the agent. An empty one is a heartbeat, which the broker answers."""

    session: Token
    sequence: int
    news: list[News] = []


class OrderBatch(Frame):
    session: Token
    sequence: int
    orders: list[Order] = []


class SessionOver(Frame):
    """The broker does not know this session. The agent asks for another."""

    session: Token


class SequenceGap(Exception):
    """A batch went missing, and the session cannot go on."""


class Session:
    """One end's count of the batches sent and received."""

    def __init__(self, token: str) -> None:
        self.token = token
        self._sent = 0
        self._received = 0

    def pack(self, batch: Callable[[str, int, list[T]], Frame], items: list[T]) -> list[bytes]:
        """The next batches to send: one, unless `items` are too large for a message."""
        data = codec.encode(batch(self.token, self._sent + 1, items))
        if len(data) > limits.MESSAGE_BYTES and (half := len(items) // 2):
            return self.pack(batch, items[:half]) + self.pack(batch, items[half:])
        self._sent += 1
        return [data]

    def accept(self, sequence: int) -> bool:
        """Whether this batch is the next one, rather than a repeat."""
        if sequence > self._received + 1:
            raise SequenceGap
        if sequence <= self._received:
            return False
        self._received = sequence
        return True
