"""The broker's child processes. Each takes orders and sockets over a line, and ends with it."""

import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress

from taskq_protocol.host.spawning import own_command, set_process_name

_NICENESS = 10


class Child:
    """The broker's handle on the `main` of a module."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._line, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._line.setblocking(False)
        with theirs:
            self._process = subprocess.Popen(
                own_command(module, *arguments),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                process_group=0,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, order: bytes, descriptors: Sequence[int] = ()) -> None:
        socket.send_fds(self._line, [order], descriptors)

    def close(self) -> None:
        self._line.close()
        self._process.kill()
        self._process.wait()


def become_child(name: str) -> None:
    set_process_name(name)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with suppress(OSError):
        os.nice(_NICENESS)


def orders(most_bytes: int, most_sockets: int) -> Iterator[tuple[bytes, list[socket.socket]]]:
    """In a child, until the broker has gone."""
    broker = socket.socket(fileno=0)
    while (handed := socket.recv_fds(broker, most_bytes, most_sockets))[0]:
        yield handed[0], [socket.socket(fileno=each) for each in handed[1]]
