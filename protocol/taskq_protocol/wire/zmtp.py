"""ZeroMQ's framing (RFC 37), so that a frame can be judged by its header, before it is held."""

from collections.abc import Callable
from typing import Literal

from taskq_protocol.messages.streams import NUMBER_BYTES

Mechanism = Literal[b"NULL", b"CURVE"]

MORE, _LONG, COMMAND = 1, 2, 4
GREETING_BYTES = 64

_KNOCK = b"taskq stream 1\n"


class Violation(Exception):
    """The peer sent what no client would, and its connection must close."""


class Knock(Exception):
    """The peer is one end of a stream, and speaks no ZeroMQ."""

    def __init__(self, number: bytes) -> None:
        self.number = number


def greeting(mechanism: Mechanism) -> bytes:
    return b"\xff" + bytes(8) + b"\x7f\x03\x01" + mechanism.ljust(52, b"\0")


def knock(number: bytes) -> bytes:
    """In the place of a greeting, with the number of a pass. It comes back once both are in."""
    return _KNOCK.ljust(GREETING_BYTES - len(number), b"\0") + number


def header(size: int, flags: int = 0) -> bytes:
    return bytes((flags, size)) if size < 256 else bytes((flags | _LONG,)) + size.to_bytes(8)


def command(name: bytes, data: bytes) -> bytes:
    return header(1 + len(name) + len(data), COMMAND) + bytes((len(name),)) + name + data


def ready(properties: dict[bytes, bytes]) -> bytes:
    fields = (
        bytes((len(name),)) + name + len(value).to_bytes(4) + value
        for name, value in properties.items()
    )
    return command(b"READY", b"".join(fields))


READY = ready({b"Socket-Type": b"ROUTER"})


class FrameReader:
    """Cuts a stream into frames. One that `wanted(flags, size)` declines is passed over."""

    def __init__(self, mechanism: Mechanism, wanted: Callable[[int, int], bool]) -> None:
        self.buffer = bytearray()
        self._greeting: bytes | None = greeting(mechanism)
        self._wanted = wanted
        self._flags, self._size, self._keep = 0, -1, False  # of the frame under way

    @property
    def missing(self) -> int:
        """How much of the frame under way has yet to come."""
        return self._size - len(self.buffer)

    def next(self) -> tuple[int, bytes] | None:
        """The flags and body of the next frame, if it is all there."""
        buffer = self.buffer
        if self._greeting and not self._read_greeting(self._greeting):
            return None
        while self._size >= 0 or self._read_header():
            if len(buffer) < self._size:
                if not self._keep:
                    self._size -= len(buffer)
                    buffer.clear()
                break
            body = bytes(memoryview(buffer)[: self._size]) if self._keep else None
            del buffer[: self._size]
            self._size = -1
            if body is not None:
                return self._flags, body
        return None

    def _read_greeting(self, ours: bytes) -> bool:
        theirs = self.buffer[:GREETING_BYTES]
        if len(theirs) < GREETING_BYTES:
            return False
        if theirs.startswith(_KNOCK):
            raise Knock(bytes(theirs[-NUMBER_BYTES:]))
        if theirs[0] != ours[0] or theirs[10] < ours[10] or theirs[12:32] != ours[12:32]:
            raise Violation
        del self.buffer[:GREETING_BYTES]
        self._greeting = None
        return True

    def _read_header(self) -> bool:
        buffer = self.buffer
        if not buffer or len(buffer) < (length := 9 if buffer[0] & _LONG else 2):
            return False
        self._flags, self._size = buffer[0] & ~_LONG, int.from_bytes(buffer[1:length])
        del buffer[:length]
        self._keep = self._wanted(self._flags, self._size)
        return True
