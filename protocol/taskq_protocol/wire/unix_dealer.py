"""The calling side of a Unix socket, whose peer takes it for a ZeroMQ DEALER.

Importing and starting the real one would be a fifth of a short command's cost.
"""

import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from taskq_protocol.wire import zmtp
from taskq_protocol.wire.sockets import LONGEST_FRAME, RECONNECT_MS, ipc_address

_READ_BYTES = 256 << 10
_FIRST_PAUSE, _LONGEST_PAUSE = (ms / 1000 for ms in RECONNECT_MS)


class UnixDealer:
    """Used as a `Dealer` is, but it has no thread: bytes move only while a method runs."""

    def __init__(self, path: Path) -> None:
        self._socket: socket.socket | None = None
        self._greeted = False
        self._unwritten: deque[memoryview] = deque()
        self._received: deque[bytes] = deque()
        self._pause, self._next_try = _FIRST_PAUSE, 0.0
        self._address = ipc_address(path).removeprefix("ipc://")
        self._connect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def await_connection(self, seconds: float) -> bool:
        return self._move_until(lambda: self._greeted, seconds)

    def send(self, data: bytes) -> bool:
        """False if the other side is not there. The rest of a long message goes in `receive`."""
        self._move(0)  # it may have gone since the last call
        if not self._greeted:
            return False
        self._unwritten.append(memoryview(zmtp.header(len(data)) + data))
        self._write()
        return True

    def receive(self, seconds: float) -> bytes | None:
        has_come = self._move_until(lambda: bool(self._received), seconds)
        return self._received.popleft() if has_come else None

    def is_listened_to(self) -> bool:
        """Whether the address takes connections, even if its daemon is too busy to greet them."""
        self._move(0)
        return self._socket is not None or self._connect()

    def key_was_refused(self) -> bool:
        return False  # the kernel says who we are

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket, self._greeted = None, False
        self._unwritten.clear()

    __del__ = close

    def _connect(self) -> bool:
        self._next_try = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        if self._socket.connect_ex(self._address):
            self.close()
            return False
        self._reader = zmtp.FrameReader(b"NULL", _check_header)
        # An older broker's automatic ids are sequential, so another peer could get our replies.
        ready = zmtp.ready({b"Socket-Type": b"DEALER", b"Identity": b"t" + os.urandom(15)})
        self._unwritten.append(memoryview(zmtp.greeting(b"NULL") + ready))
        self._write()
        return True

    def _move_until(self, is_done: Callable[[], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not is_done():
            left = deadline - time.monotonic()
            self._move(max(left, 0))
            if left <= 0:
                break
        return is_done()

    def _move(self, seconds: float) -> None:
        """Waits at most so long for a chance to connect, write or read, and takes it."""
        if self._socket is None:
            time.sleep(max(0, min(seconds, self._next_try - time.monotonic())))
            if time.monotonic() >= self._next_try:
                self._connect()
            return
        poll = select.poll()
        poll.register(self._socket, select.POLLIN | select.POLLOUT * bool(self._unwritten))
        if poll.poll(min(seconds, 3600) * 1000):
            self._write()
            self._read(self._socket)

    def _write(self) -> None:
        while self._socket and self._unwritten:
            try:
                size = self._socket.send(self._unwritten[0], socket.MSG_NOSIGNAL)
            except BlockingIOError:
                return
            except OSError:  # it stays open, since the peer may have said why it went
                self._unwritten.clear()
                with suppress(OSError):  # or the next message would pass for the rest of this one
                    self._socket.shutdown(socket.SHUT_WR)
                return
            if rest := self._unwritten.popleft()[size:]:
                self._unwritten.appendleft(rest)

    def _read(self, connected: socket.socket) -> None:
        try:
            while data := connected.recv(_READ_BYTES):
                self._reader.buffer += data
                while frame := self._reader.next():
                    self._on_frame(*frame)
        except BlockingIOError:
            return
        except (OSError, zmtp.Violation, zmtp.Knock):
            pass
        self.close()

    def _on_frame(self, flags: int, body: bytes) -> None:
        if not flags & zmtp.COMMAND:
            self._received.append(body)
        elif body.startswith(b"\x05READY"):
            self._greeted, self._pause = True, _FIRST_PAUSE


def _check_header(flags: int, size: int) -> bool:
    if size > LONGEST_FRAME:
        raise zmtp.Violation
    return True
