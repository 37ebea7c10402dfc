"""Who is at the other end of a Unix socket. Keepers use this too."""

import os
import socket
import struct
from typing import NamedTuple

_UCRED = struct.Struct("iII")


class Process(NamedTuple):
    pid: int
    uid: int


def peer_of(connected: socket.socket) -> Process:
    """As it was when it connected, or began to listen."""
    answer = connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
    return Process(*_UCRED.unpack(answer)[:2])


def is_own_user(connected: socket.socket) -> bool:
    return peer_of(connected).uid == os.geteuid()
