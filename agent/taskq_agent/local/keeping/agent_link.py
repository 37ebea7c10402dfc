"""A keeper's line to its agent, which needs no disk.

It begins as the keeper's standard input. A later agent calls the keeper's channel, which is a
name in the abstract socket namespace. Each end takes only a peer with the agent's own uid.
"""

import array
import fcntl
import json
import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from taskq_protocol.host.peers import peer_of

CHANNEL_VARIABLE = "TASKQ_KEEPER_CHANNEL"

_MOST_DESCRIPTORS = 253
_ORDER_BYTES = 4096
_CALLERS_AT_ONCE = 128


class AgentLink:
    """SIGIO says that there is something to `receive`."""

    def __init__(self, channel: str | None) -> None:
        """Before the keeper drops its rights: callers see the uid that it has as it listens."""
        self.lost_at: float | None = None
        self.visits: deque[tuple[str, int]] = deque()  # each a purpose, and a line to its attendant
        self._uid = os.geteuid()
        self._poll = select.poll()
        self._agent = self._first = self._watch(socket.socket(fileno=0))
        self._listener: socket.socket | None = None
        if channel:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
            listener.bind(f"\0{channel}")
            listener.listen(_CALLERS_AT_ONCE)
            self._listener = self._watch(listener)

    @property
    def takes_orders(self) -> bool:
        """An agent that runs on through an upgrade gives its own by amending the claim."""
        return self._listener is not None

    def next_attempt(self) -> list[int]:
        """Its descriptors, or none if there will be no more."""
        while self.visits:
            os.close(self.visits.pop()[1])
        with suppress(ConnectionError):
            while self.lost_at is None:
                message, descriptors = self._next_message()
                if message in (b"run", b""):
                    return descriptors
                for descriptor in descriptors:  # of an order that came too late
                    os.close(descriptor)
        return []

    def receive(self, story: Callable[[], list[bytes]]) -> list[dict[str, Any]]:
        """The orders that have come. An agent that is new is told the `story` so far."""
        if not self._poll.poll(0):
            return []
        orders = self._read()
        if not orders and self._accept():  # the story must include the last agent's last orders
            for line in story():
                self.tell(line)
            orders = self._read()
        return orders

    def tell(self, line: bytes) -> bool:
        try:
            self._agent.send(line, socket.MSG_DONTWAIT)
        except OSError:
            return False
        return True

    def _next_message(self, flags: int = 0) -> tuple[bytes, list[int]]:
        """`socket.recv_fds` drops its flags."""
        room, descriptors = socket.CMSG_LEN(4 * _MOST_DESCRIPTORS), array.array("i")
        message, parts, *_ = self._agent.recvmsg(
            _ORDER_BYTES, room, flags | socket.MSG_CMSG_CLOEXEC
        )
        for *_, data in parts:
            descriptors.frombytes(data)
        return message, list(descriptors)

    def _read(self) -> list[dict[str, Any]]:
        orders = []
        while self.lost_at is None:
            try:
                message, descriptors = self._next_message(socket.MSG_DONTWAIT)
            except ConnectionResetError:  # it is reported ahead of what the agent sent first
                continue
            except OSError:
                break
            if descriptors:
                self.visits.append((json.loads(message)["visit"], descriptors[0]))
            elif message:
                orders.append(json.loads(message))
            else:
                self.lost_at = time.monotonic()
                self._poll.unregister(self._agent)
        return orders

    def _accept(self) -> bool:
        """While one agent has the keeper, another can only be a copy of it."""
        with suppress(OSError):
            for _ in range(_CALLERS_AT_ONCE):
                if self._listener is None:
                    break
                caller, _ = self._listener.accept()
                if self.lost_at is not None and peer_of(caller).uid == self._uid:
                    self._agent, self.lost_at = self._watch(caller), None
                    return True
                caller.close()
        return False

    def _watch(self, source: socket.socket) -> socket.socket:
        fcntl.fcntl(source, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(source, fcntl.F_SETFL, fcntl.fcntl(source, fcntl.F_GETFL) | os.O_ASYNC)
        self._poll.register(source, select.POLLIN)
        return source
