"""One end of a tether: a connection between two sockets, over as many streams as that takes.

Each end keeps a piece until the other has delivered it, and sends what it keeps again on each new
stream. Only so much is kept, so a stream is always read, and neither direction holds up the other.
"""

import socket
from collections import deque
from contextlib import suppress
from queue import SimpleQueue
from threading import Condition, Thread

from msgspec import Struct

from taskq_protocol.errors import StreamBroken
from taskq_protocol.wire.streams import PIECE_BYTES, Stream

# How long an end waits for the next stream. It must outlast an upgrade of the broker.
AWAY_SECONDS = 15 * 60.0

_KEPT_BYTES, _KEPT_PIECES = 4 << 20, 4096


class Tie(Struct, tag=True):
    """Opens each of a tether's streams. Answered with Tied."""

    name: str


class Tied(Struct, tag=True):
    pass


class Piece(Struct, tag=True, array_like=True):
    number: int
    data: bytes  # none in the last, which says that its socket has closed


class Delivered(Struct, tag=True, array_like=True):
    pieces: int


class Tether:
    def __init__(self, local: socket.socket) -> None:
        self._local, self._changed = local, Condition()
        self._stream: Stream | None = None
        self._kept: deque[Piece] = deque()
        self._arrived: SimpleQueue[bytes] = SimpleQueue()
        self._kept_bytes = self._taken = self._received = self._delivered = 0
        self._is_over = False
        for work in (self._take, self._deliver):
            Thread(target=work, daemon=True).start()

    def carry(self, stream: Stream) -> bool:
        """Until it breaks. Returns whether a socket has closed, and the other has had its all."""
        self._stream = stream
        sender = Thread(target=self._send, args=[stream], daemon=True)
        sender.start()
        try:
            with suppress(StreamBroken):
                while self._hear(stream.receive(Piece | Delivered)):
                    pass
        finally:
            with self._changed:
                self._stream = None
                self._changed.notify_all()
            stream.abort()
            sender.join()
        return self._is_over

    def _hear(self, heard: object) -> bool:
        """Returns whether to listen on."""
        match heard:
            case Piece(number, data):
                if number == self._received:  # or else it came on an earlier stream too
                    self._received += 1
                    self._arrived.put(data)
                return True
            case Delivered(pieces):
                with self._changed:
                    while self._kept and self._kept[0].number < pieces:
                        if not (data := self._kept.popleft().data):
                            self._is_over = True
                            return False
                        self._kept_bytes -= len(data)
                    self._changed.notify_all()
                return True
        return False

    def _send(self, stream: Stream) -> None:
        sent = told = 0
        with suppress(StreamBroken):
            while True:
                with self._changed:
                    while self._stream and (sent, told) == (self._taken, self._delivered):
                        self._changed.wait()
                    if not self._stream:
                        return
                    first = max(len(self._kept) - (self._taken - sent), 0)
                    pieces = [self._kept[at] for at in range(first, len(self._kept))]
                    sent, delivered = self._taken, self._delivered
                if told < delivered:
                    stream.send(Delivered(told := delivered))
                for piece in pieces:
                    stream.send(piece)
        stream.abort()

    def _take(self) -> None:
        while True:
            try:
                data = self._local.recv(PIECE_BYTES)
            except OSError:
                data = b""
            with self._changed:
                self._kept.append(Piece(self._taken, data))
                self._taken += 1
                self._kept_bytes += len(data)
                self._changed.notify_all()
                if not data:
                    break
                while self._kept_bytes >= _KEPT_BYTES or len(self._kept) >= _KEPT_PIECES:
                    self._changed.wait()
        self._hang_up()

    def _deliver(self) -> None:
        while not self._is_over:
            if data := self._arrived.get():
                with suppress(OSError):  # that it has closed shows where it is read
                    self._local.sendall(data, socket.MSG_NOSIGNAL)
            with self._changed:
                self._delivered += 1
                self._is_over |= not data
                self._changed.notify_all()
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._local.shutdown(socket.SHUT_RDWR)
