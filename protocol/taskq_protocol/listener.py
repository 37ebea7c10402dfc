"""The serving side of a socket: who sent each message, and replies that never block."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import zmq

from taskq_protocol.sockets import Socket, ipc_address, new_socket

# Small queues bound what a peer that floods us, or stops reading, can cost.
_QUEUED_MESSAGES = 32
_BACKLOG = 4096


class Peer(NamedTuple):
    """The sender of a message, as the kernel names it."""

    listener: "Listener"
    routing_id: bytes
    uid: int

    def send(self, data: bytes) -> bool:
        """False if the peer has gone or is not reading."""
        try:
            self.listener.socket.send(self.routing_id, zmq.NOBLOCK | zmq.SNDMORE)
            self.listener.socket.send(data, zmq.NOBLOCK)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        return True


class Listener:
    """A Unix socket. The caller holds the lock on it: a second bind would steal the path."""

    def __init__(self, path: Path, *, mode: int) -> None:
        self.socket: Socket = new_socket(zmq.ROUTER)
        self.socket.router_mandatory = True
        self.socket.sndhwm = self.socket.rcvhwm = _QUEUED_MESSAGES
        self.socket.backlog = _BACKLOG
        self.socket.bind(ipc_address(path))
        os.chmod(path, mode)

    def receive(self, most: int) -> Iterator[tuple[Peer, bytes]]:
        """The messages that are waiting, less those that are misshapen or anonymous."""
        for _ in range(most):
            try:
                routing_id = self.socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            body = last = self.socket.recv(copy=False)
            while last.more:
                last = self.socket.recv(copy=False)
            if last is body and (uid := _sender(body)) is not None:
                yield Peer(self, routing_id, uid), body.bytes

    def close(self) -> None:
        self.socket.close(linger=200)


def _sender(frame: zmq.Frame) -> int | None:
    try:
        address = str(frame.get("Peer-Address"))
        return int(address.split(":")[-3])  # localhost:UID:GID:PID
    except (zmq.ZMQError, ValueError, IndexError):  # ZMTP 1 and 2 peers have no address
        return None
