"""ZeroMQ sockets, set up the same way everywhere."""

import os
import sys
from typing import Self

import zmq

from taskq_protocol.wire.keys import Credentials
from taskq_protocol.wire.sockets import LONGEST_FRAME, RECONNECT_MS

Socket = zmq.Socket[bytes]

# A peer whose machine or network went away is noticed, and the connection made anew.
_PING_MS = 5_000
_PING_TIMEOUT_MS = 20_000
_PROBE_MS = 200


def new_socket(kind: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    socket.linger = 0
    socket.maxmsgsize = LONGEST_FRAME
    return socket


class Dealer:
    """A connection that is writable only while the other side is there. TCP needs credentials.

    It needs no `pings` if its owner has heartbeats, and connects anew when they go unanswered.
    """

    def __init__(
        self,
        address: str,
        credentials: Credentials | None = None,
        *,
        events: int = 0,
        pings: bool = True,
    ) -> None:
        self._address = address
        self.socket = socket = new_socket(zmq.DEALER)
        socket.ipv6 = "[" in address
        socket.immediate = True
        socket.reconnect_ivl, socket.reconnect_ivl_max = RECONNECT_MS
        # An older broker's automatic ids are sequential, so another peer could get our replies.
        socket.routing_id = b"t" + os.urandom(15)
        if credentials:
            socket.curve_serverkey = bytes.fromhex(credentials.broker_key)
            socket.curve_publickey = bytes.fromhex(credentials.keys.public)
            socket.curve_secretkey = bytes.fromhex(credentials.keys.secret)
            socket.connect_timeout = _PING_MS
            if pings:
                socket.heartbeat_ivl, socket.heartbeat_timeout = _PING_MS, _PING_TIMEOUT_MS
            events |= zmq.EVENT_HANDSHAKE_FAILED_AUTH
        self.monitor: Socket | None = None
        if events:
            self.monitor = socket.get_monitor_socket(events, f"inproc://{os.urandom(8).hex()}")
        socket.connect(address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def await_connection(self, seconds: float) -> bool:
        return bool(self.socket.poll(round(seconds * 1000), zmq.POLLOUT))

    def send(self, data: bytes) -> bool:
        try:
            self.socket.send(data, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def receive(self, seconds: float) -> bytes | None:
        ready = zmq.zmq_poll([(self.socket, zmq.POLLIN)], max(0, round(seconds * 1000)))
        return self.socket.recv() if ready else None

    def events(self) -> list[int]:
        """What has happened to the connection since the last call."""
        seen = []
        while self.monitor and self.monitor.poll(0):
            seen.append(int.from_bytes(self.monitor.recv_multipart()[0][:2], sys.byteorder))
        return seen

    def is_listened_to(self) -> bool:
        """Whether the address takes connections, even if its daemon is too busy to greet them."""
        with Dealer(self._address, events=zmq.EVENT_CONNECTED) as probe:
            return bool(probe.monitor and probe.monitor.poll(_PROBE_MS))

    def key_was_refused(self) -> bool:
        """After which ZeroMQ never tries again."""
        return zmq.EVENT_HANDSHAKE_FAILED_AUTH in self.events()

    def close(self, linger_ms: int = 0) -> None:
        if self.monitor:
            self.socket.disable_monitor()
            self.monitor.close(0)
        self.socket.close(linger_ms)
