"""Host-wide advisory locks on GPUs, which keep different users' personal servers apart.

A lock is a name in the abstract socket namespace. It needs no folder that all users can write,
no cleaner of /tmp can remove it, and it goes with the last descriptor, however its holder dies.
"""

import errno
import socket
from collections.abc import Iterable
from contextlib import suppress


class GpuLocks:
    """Locks on all of `uuids`, or FileExistsError and none."""

    def __init__(self, uuids: Iterable[str], user: str) -> None:
        self._sockets: list[socket.socket] = []
        try:
            for uuid in uuids:
                self._bind(_name(uuid))
                with suppress(OSError):  # only a label, for those who find the GPU taken
                    self._bind(f"{_name(uuid)}/{user}")
        except OSError as error:
            self.release()
            raise FileExistsError if error.errno == errno.EADDRINUSE else error from None

    @property
    def descriptors(self) -> list[int]:
        return [each.fileno() for each in self._sockets]

    def release(self) -> None:
        while self._sockets:
            self._sockets.pop().close()

    def _bind(self, name: str) -> None:
        self._sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._sockets[-1].bind(f"\0{name}")


def lock_holder(uuid: str) -> str | None:
    """The user for whose job the GPU is locked, if it is."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(f"\0{_name(uuid)}"):
            return None
    with suppress(OSError), open("/proc/net/unix", errors="replace") as table:
        for line in table:
            if user := line.partition(f"@{_name(uuid)}/")[2].strip():
                return user
    return "someone"


def _name(uuid: str) -> str:
    return f"taskq/gpu/{uuid}"
