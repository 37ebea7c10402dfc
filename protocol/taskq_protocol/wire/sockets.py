"""Addresses, and the settings that all sockets share."""

import os
import re
import socket
import struct
from functools import cache
from pathlib import Path
from typing import Protocol

from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput

DEFAULT_PORT = 7570
LONGEST_FRAME = limits.MESSAGE_BYTES + 4096  # with CURVE's envelope, and a forwarding agent's
RECONNECT_MS = 20, 500  # the first pause between tries, and the longest

_LONGEST_SOCKET_PATH = 107
# With a user timeout, a reader that stalls would be taken for one that has gone.
_STREAM_OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 4),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0),
)
STREAM_SILENCE_MS = 30_000
_LEAST_UNANSWERED = 3
_TCP_INFO = struct.Struct("2xBB52xI")  # tcpi_retransmits, tcpi_probes and tcpi_last_ack_recv


class AnyDealer(Protocol):
    """A client's end of a connection, which it makes anew whenever it breaks."""

    def await_connection(self, seconds: float) -> bool: ...
    def send(self, data: bytes) -> bool: ...
    def receive(self, seconds: float) -> bytes | None: ...
    def is_listened_to(self) -> bool: ...
    def key_was_refused(self) -> bool: ...
    def close(self) -> None: ...


def ipc_address(path: Path) -> str:
    """The address of a Unix socket, however long or odd its path is."""
    text = str(path)
    if text.isascii() and len(text) <= _LONGEST_SOCKET_PATH:
        return f"ipc://{text}"
    folder = _open_folder(path.parent, path.parent.stat().st_ino)
    return f"ipc:///proc/self/fd/{folder}/{path.name}"


@cache
def _open_folder(folder: Path, inode: int) -> int:
    return os.open(folder, os.O_PATH)


def parse_tcp(address: str) -> tuple[str, int]:
    """The host and port in `tcp://HOST:PORT`. An IPv6 host keeps its brackets."""
    pattern = r"(?:tcp://)?(\*|[A-Za-z0-9][\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?/?"
    match = re.fullmatch(pattern, address.strip(), re.ASCII)
    if not match or match[1].isdigit() or not 0 < int(match[2] or DEFAULT_PORT) < 65536:
        raise InvalidInput(
            f"{address!r} is not a TCP address", f"write it as tcp://HOST:{DEFAULT_PORT}"
        )
    return match[1], int(match[2] or DEFAULT_PORT)


def tune_for_stream(connected: socket.socket) -> None:
    for option in _STREAM_OPTIONS if connected.family != socket.AF_UNIX else ():
        connected.setsockopt(*option)


def has_gone_silent(connected: socket.socket, for_ms: int = STREAM_SILENCE_MS) -> bool:
    """With bytes on their way, TCP would try for 15 minutes. A reader that stalls still answers."""
    if connected.family == socket.AF_UNIX:
        return False
    state = connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    resent, probes, silent_ms = _TCP_INFO.unpack(state)
    return bool(max(resent, probes) >= _LEAST_UNANSWERED and silent_ms >= for_ms)
