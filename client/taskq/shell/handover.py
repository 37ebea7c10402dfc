"""Passing a terminal from the caller to the job, over a socket that both ends hold for life.

Its name is abstract, so that it goes with the caller and needs no folder that both can reach.
Anyone can find such a name, so each end checks that the other is the same user.
"""

import os
import socket

from taskq_protocol.host.peers import is_own_user


def listen() -> tuple[socket.socket, str]:
    name = f"taskq/shell/{os.urandom(16).hex()}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")
    listener.listen()
    return listener, name


def accept(listener: socket.socket) -> socket.socket | None:
    link, _ = listener.accept()
    if is_own_user(link):
        return link
    link.close()
    return None


def give(link: socket.socket, terminal: int) -> None:
    socket.send_fds(link, [b"t"], [terminal])


def fetch(name: str, seconds: float) -> tuple[socket.socket, int]:
    """The link, and the terminal. Raises OSError if the caller has gone, or does not answer."""
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(seconds)
    link.connect(f"\0{name}")
    if not is_own_user(link) or not (descriptors := socket.recv_fds(link, 1, 1)[1]):
        raise ConnectionRefusedError
    link.settimeout(None)
    return link, descriptors[0]
