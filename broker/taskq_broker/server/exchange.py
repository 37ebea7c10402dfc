"""The process that copies bytes between the two ends of each stream. It has no key to any."""

import os
import signal
import socket
import subprocess
import threading
from contextlib import suppress

from taskq_protocol.host.spawning import own_command, set_process_name

_PIECE_BYTES = 64 << 10
_STACK_BYTES = 256 << 10
_NICENESS = 10


class Exchange:
    """The broker's handle on it. It ends with the broker, which alone could cut a stream."""

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.setblocking(False)
        with theirs:
            self._process = subprocess.Popen(
                own_command(__name__),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                process_group=0,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def join(self, one: socket.socket, other: socket.socket) -> None:
        socket.send_fds(self._line, [b"join"], [one.fileno(), other.fileno()])

    def close(self) -> None:
        self._line.close()
        self._process.kill()
        self._process.wait()


def main(_arguments: list[str]) -> None:
    set_process_name("taskq-exchange")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with suppress(OSError):
        os.nice(_NICENESS)
    threading.stack_size(_STACK_BYTES)
    broker = socket.socket(fileno=0)
    while (handed := socket.recv_fds(broker, 16, 2))[0]:
        ends = [socket.socket(fileno=each) for each in handed[1]]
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
