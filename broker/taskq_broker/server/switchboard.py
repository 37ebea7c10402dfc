"""The streams that are open or expected: who may have one, joining their ends, and cutting them."""

import logging
import os
import resource
import select
import socket
import struct
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from taskq_broker.core.cluster import Cluster
from taskq_broker.server.exchange import Exchange
from taskq_protocol import limits
from taskq_protocol.errors import NotReady
from taskq_protocol.messages.streams import KEY_BYTES, NUMBER_BYTES, PASS_SECONDS, Pass
from taskq_protocol.wire import zmtp
from taskq_protocol.wire.sharing import Party, Pool
from taskq_protocol.wire.sockets import has_gone_silent, tune_for_stream

log = logging.getLogger(__name__)

_DESCRIPTORS_A_STREAM = 16  # it takes two, and all streams may have an eighth
_RESET_AT_CLOSE = struct.pack("ii", 1, 0)


@dataclass(eq=False, slots=True)
class _Line:
    party: Party
    keys: Collection[str]  # of the members at its ends
    numbers: tuple[bytes, bytes]
    expires_at: float
    ends: dict[bytes, socket.socket] = field(default_factory=dict)


class Switchboard:
    """It keeps each end's socket, unread, so that it can cut what the exchange carries."""

    def __init__(self) -> None:
        room = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _DESCRIPTORS_A_STREAM
        self._room = Pool(min(room, limits.STREAMS), limits.STREAMS_A_USER)
        self._lines: set[_Line] = set()
        self._expected: dict[bytes, _Line] = {}
        self._exchange: Exchange | None = None

    def issue(self, cluster: Cluster, user: str, keys: Collection[str]) -> tuple[Pass, Pass]:
        """For the two ends of a new stream, which lasts only while all of `keys` are members'."""
        party = Party("user", user)
        if not self._room.has_room(party, 1):
            self.tend(cluster)
        if not self._room.has_room(party, 1):
            held = self._room.held_by(party)
            raise NotReady(f"too many streams: there is room for {held} of yours", "close some")
        numbers = os.urandom(NUMBER_BYTES), os.urandom(NUMBER_BYTES)
        line = _Line(party, keys, numbers, cluster.now.monotonic + PASS_SECONDS)
        self._room.take(party, 1)
        self._lines.add(line)
        self._expected |= dict.fromkeys(numbers, line)
        out, back = os.urandom(KEY_BYTES), os.urandom(KEY_BYTES)
        return Pass(numbers[0], out, back, term=cluster.heads.term), Pass(numbers[1], back, out)

    def withdraw(self, either: Pass) -> None:
        if line := self._expected.get(either.number):
            self._cut(line)

    def on_knock(self, number: bytes, connected: socket.socket) -> None:
        """The caller closes `connected`."""
        if not (line := self._expected.pop(number, None)):
            return
        try:
            line.ends[number] = connected.dup()
            if len(line.ends) == len(line.numbers):
                self._join(line)
        except OSError as error:
            log.warning("cannot open a stream of %s's: %s", line.party.name, error.strerror)
            self._cut(line)

    def tend(self, cluster: Cluster) -> None:
        self._clear_after_exchange()
        for line in list(self._lines):
            if not all(map(cluster.member, line.keys)):
                self._cut(line)
            elif len(line.ends) < len(line.numbers):
                if cluster.now.monotonic > line.expires_at:
                    self._cut(line)
            elif _have_hung_up(line.ends.values()):
                self._forget(line)
            elif any(map(has_gone_silent, line.ends.values())):
                self._cut(line)

    def close(self) -> None:
        for line in list(self._lines):
            self._cut(line)
        if self._exchange:
            self._exchange.close()

    def _join(self, line: _Line) -> None:
        self._clear_after_exchange(sparing=line)
        self._exchange = self._exchange or Exchange()
        for number, end in line.ends.items():
            tune_for_stream(end)
            end.send(zmtp.knock(number), socket.MSG_DONTWAIT)
        self._exchange.join(*line.ends.values())

    def _clear_after_exchange(self, sparing: _Line | None = None) -> None:
        if self._exchange and not self._exchange.is_alive:
            self._exchange.close()
            self._exchange = None
            for line in self._lines - {sparing}:
                if len(line.ends) == len(line.numbers):
                    self._cut(line)

    def _cut(self, line: _Line) -> None:
        for end in line.ends.values():
            with suppress(OSError):  # what is buffered for it is dropped too
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_AT_CLOSE)
                end.shutdown(socket.SHUT_RDWR)
        self._forget(line)

    def _forget(self, line: _Line) -> None:
        for number in line.numbers:
            self._expected.pop(number, None)
        for end in line.ends.values():
            end.close()
        self._lines.remove(line)
        self._room.give_back(line.party, 1)


def _have_hung_up(ends: Collection[socket.socket]) -> bool:
    poll = select.poll()
    for end in ends:
        poll.register(end, select.POLLHUP)
    return len(poll.poll(0)) == len(ends)
