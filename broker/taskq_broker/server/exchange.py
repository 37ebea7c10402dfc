"""The process that copies bytes between the two ends of each stream. It has no key to any."""

import socket
import threading
from contextlib import suppress

from taskq_broker.server.children import Child, become_child, orders

_PIECE_BYTES = 64 << 10
_STACK_BYTES = 256 << 10


class Exchange(Child):
    """The broker's handle on it. It ends with the broker, which alone could cut a stream."""

    def __init__(self) -> None:
        super().__init__(__name__)

    def join(self, one: socket.socket, other: socket.socket) -> None:
        self.send(b"join", [one.fileno(), other.fileno()])


def main(_arguments: list[str]) -> None:
    become_child("taskq-exchange")
    threading.stack_size(_STACK_BYTES)
    for _, ends in orders(most_bytes=16, most_sockets=2):
        try:
            threading.Thread(target=_carry, args=[ends], daemon=True).start()
        except RuntimeError:
            _hang_up(ends)


def _carry(ends: list[socket.socket]) -> None:
    with suppress(RuntimeError, ValueError):  # for want of threads or descriptors
        one, other = ends
        one.setblocking(True)
        other.setblocking(True)
        back = threading.Thread(target=_copy, args=[other, one], daemon=True)
        back.start()
        _copy(one, other)
        back.join()
    _hang_up(ends)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_PIECE_BYTES):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _hang_up(ends: list[socket.socket]) -> None:
    """The broker holds them too, so closing would not be enough."""
    for end in ends:
        with end, suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
