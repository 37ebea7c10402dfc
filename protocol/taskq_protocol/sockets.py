"""ZeroMQ sockets, set up the same way everywhere."""

import os
from functools import cache
from pathlib import Path

import zmq

from taskq_protocol import limits

Socket = zmq.Socket[bytes]

_LONGEST_SOCKET_PATH = 107
_CURVE_OVERHEAD = 64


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


def new_socket(kind: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.maxmsgsize = limits.MESSAGE_BYTES + _CURVE_OVERHEAD
    return socket


def dealer(address: str) -> Socket:
    """A connection that is writable only while the other side is there."""
    socket = new_socket(zmq.DEALER)
    socket.immediate = True
    socket.reconnect_ivl = 20
    socket.reconnect_ivl_max = 500
    # Automatic ids are sequential, so another peer could claim one and get its replies.
    socket.routing_id = b"t" + os.urandom(15)
    socket.connect(address)
    return socket
