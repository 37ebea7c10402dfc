"""One peer's connection: all that is held for it is charged to a party, or turned down."""

import os
import socket
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from taskq_protocol import limits
from taskq_protocol.errors import NotReady, Refused, TaskqError
from taskq_protocol.values.units import format_size
from taskq_protocol.wire import zmtp
from taskq_protocol.wire.endpoints import Endpoint, Endpoints
from taskq_protocol.wire.frames import refusal_of_any_call
from taskq_protocol.wire.lobby import Lobby
from taskq_protocol.wire.sharing import STRANGERS, Party, Pool, Turns
from taskq_protocol.wire.sockets import LONGEST_FRAME

# From a uid or a public key, and a message of theirs, which may be empty.
Identify = Callable[[int | str, bytes], Party]
OnKnock = Callable[[bytes, socket.socket], None]

# So much passes on an otherwise idle connection, even when its party has used up its memory.
SMALL_BYTES = 16 << 10
_READ_BYTES = 1 << 20
_BYTES_TO_KEEP_A_REPLY = 512
_PATIENCE_SWEEPS = 20
# An agent gets all its launches at once, each with an environment, and again if any is dropped.
_ORDER_BYTES = 1 << 30

OVER_BUDGET = NotReady(
    "too many requests at once: those of one user may take up to "
    f"{format_size(limits.BUFFER_BYTES_A_USER)}",
    "send fewer at a time",
)


class Peer(NamedTuple):
    """The sender of a message: a uid that the kernel gave, or a public key that CURVE proved."""

    connection: "Connection"
    credential: int | str
    party: Party

    def send(self, data: bytes) -> bool:
        return self.connection.send(data, self.party)


Message = tuple[Peer, bytes]


def _buffers() -> Pool:
    return Pool(limits.BUFFER_BYTES, limits.BUFFER_BYTES_A_USER)


@dataclass(slots=True)
class Commons:
    """What the connections of one listener share."""

    identify: Identify
    seats: Pool
    lobby: "Lobby[Connection]"
    on_knock: OnKnock = lambda number, connected: None
    before_send: Callable[[], None] | None = None
    incoming: Pool = field(default_factory=_buffers)
    replies: Pool = field(default_factory=_buffers)
    orders: Pool = field(default_factory=lambda: Pool(2 * _ORDER_BYTES, _ORDER_BYTES))
    turns: Turns[Message] = field(default_factory=Turns)
    endpoints: Endpoints = field(default_factory=Endpoints)
    connections: "dict[bytes, Connection]" = field(default_factory=dict)

    def outgoing(self, party: Party) -> Pool:
        return self.orders if party.kind == "agent" else self.replies


class Connection:
    """It is in the lobby until it is known whose it is, and for as long as they have no seat."""

    mechanism: ClassVar[zmtp.Mechanism]

    def __init__(self, commons: Commons, accepted: socket.socket, origin: int | str) -> None:
        self.id = os.urandom(8).hex().encode()
        self.origin = origin  # a pid or an address
        self.credential: int | str | None = None
        self.party = STRANGERS
        self.closed = False
        self._commons = commons
        self._seated = False
        self._reader = zmtp.FrameReader(self.mechanism, self._on_header)
        self._reserved: tuple[Party, int] | None = None  # for the frame under way
        self._unsent: deque[tuple[Party, int]] = deque()
        self._unsent_bytes = self._written = self._sweeps = 0
        self._endpoint = Endpoint(commons.endpoints, accepted, self._on_readable, self._on_written)
        commons.connections[self.id] = self
        if evicted := commons.lobby.enter(origin, self):
            evicted.close()
        self._endpoint.write(zmtp.greeting(self.mechanism))
        self._endpoint.await_input()

    def admit(self, credential: int | str) -> None:
        self.credential = credential
        self._take_seat(self._commons.identify(credential, b""))

    def send(self, data: bytes, party: Party) -> bool:
        """False if the peer has gone, or has left too much unread."""
        if self._commons.before_send:
            self._commons.before_send()
        size, outgoing = self._size_on_the_wire(data), self._commons.outgoing(party)
        if self._endpoint.broken or size > LONGEST_FRAME:  # which would cost the connection
            return False
        if self._unsent or size > SMALL_BYTES:
            is_deaf = self.party.kind == "user" and self._unsent_bytes > limits.UNREAD_BYTES
            if is_deaf or not outgoing.has_room(party, size):
                return False
        outgoing.take(party, size + _BYTES_TO_KEEP_A_REPLY)
        self._unsent.append((party, size))
        self._unsent_bytes += size
        self._transmit(data)
        return not self._endpoint.broken

    def sweep(self) -> None:
        """Counted, not timed, so that a pause of our own is not held against the peer."""
        self._sweeps = self._sweeps + 1 if self._is_pending() else 0
        if self._sweeps > _PATIENCE_SWEEPS:
            self.close()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._endpoint.close()
        self._reader.buffer.clear()
        self._release_frame()
        self._on_written(self._unsent_bytes)
        self._leave_seat()
        del self._commons.connections[self.id]

    def _transmit(self, data: bytes) -> None:
        raise NotImplementedError

    def _size_on_the_wire(self, data: bytes) -> int:
        raise NotImplementedError

    def _on_frame(self, flags: int, body: bytes) -> Message | None:
        raise NotImplementedError

    def _is_pending(self) -> bool:
        return not self._seated or bool(self._unsent)

    def _can_go_on(self) -> bool:
        """If not, the subclass calls `_line_up` once it can."""
        return True

    def _on_end(self) -> None:
        self.close()

    def _on_readable(self) -> None:
        """The rest of a large frame is paid for, so it need not wait for a turn for each piece."""
        if self._reserved and (data := self._endpoint.read(_chunk(self._reader.missing))):
            self._reader.buffer += data
            if len(data) >= SMALL_BYTES and self._reader.missing > 0:
                return self._endpoint.await_input()
        return self._line_up()

    def _line_up(self) -> None:
        self._commons.turns.add(self.party, self._step)

    def _step(self) -> Message | None:
        """Reads at most once, and goes as far as the next message."""
        reader, has_read = self._reader, False
        if self._endpoint.broken:  # no one is there for the answers
            self.close()
        try:
            while not self.closed and self._can_go_on():
                if frame := reader.next():
                    self._release_frame()
                    if message := self._on_frame(*frame):
                        (self._line_up if reader.buffer else self._endpoint.await_input)()
                        return message
                elif has_read:
                    self._endpoint.await_input()
                    break
                elif (data := self._endpoint.read(_chunk(reader.missing))) is None:
                    self._on_end()
                    break
                else:
                    reader.buffer += data
                    has_read = True
        except zmtp.Knock as knock:
            self._commons.on_knock(knock.number, self._endpoint.socket)
            self.close()
        except zmtp.Violation:
            self.close()
        return None

    def _on_header(self, flags: int, size: int) -> bool:
        if size > LONGEST_FRAME:
            raise zmtp.Violation
        if size > SMALL_BYTES:
            if not self._commons.incoming.has_room(self.party, size):
                self._refuse(OVER_BUDGET)
                return False
            self._commons.incoming.take(self.party, size)
            self._reserved = self.party, size
        return True

    def _release_frame(self) -> None:
        if self._reserved:
            self._commons.incoming.give_back(*self._reserved)
            self._reserved = None

    def _sender(self, data: bytes) -> Peer | None:
        """None if the connection is one too many."""
        assert self.credential is not None
        party = self._commons.identify(self.credential, data)
        if party.kind == "agent" and party != self.party:
            self._take_seat(party)
        elif not self._seated:
            self._take_seat(self.party)
        if self._seated:
            # What a node forwards is its user's. All else keeps its order, in one party's line.
            is_forwarded = party.kind == "user" and isinstance(self.credential, str)
            return Peer(self, self.credential, party if is_forwarded else self.party)
        held = self._commons.seats.held_by(self.party)
        hint = "end some of your taskq commands; one `taskq wait` takes any number of jobs"
        self._refuse(Refused(f"too many connections: there is room for {held:,} of yours", hint))
        return None

    def _take_seat(self, party: Party) -> None:
        seats = self._commons.seats
        if seats.has_room(party, 1):
            self._leave_seat()
            seats.take(party, 1)
            self.party, self._seated = party, True
        elif not self._seated:
            self.party = party

    def _leave_seat(self) -> None:
        if self._seated:
            self._commons.seats.give_back(self.party, 1)
        else:
            self._commons.lobby.leave(self.origin, self)

    def _refuse(self, error: TaskqError) -> None:
        self.send(refusal_of_any_call(error), self.party)

    def _on_written(self, size: int) -> None:
        self._sweeps = 0
        self._written += size
        while self._unsent and self._written >= self._unsent[0][1]:
            party, sent = self._unsent.popleft()
            self._commons.outgoing(party).give_back(party, sent + _BYTES_TO_KEEP_A_REPLY)
            self._written -= sent
            self._unsent_bytes -= sent
        if not self._unsent:  # the rest was the protocol's own
            self._written = 0


def _chunk(missing: int) -> int:
    return min(max(missing, SMALL_BYTES), _READ_BYTES)
