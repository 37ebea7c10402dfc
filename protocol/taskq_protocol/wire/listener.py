"""The serving side of a socket: who sent each message, and whose turn it is.

Peers take it for a ZeroMQ ROUTER. A real one accepts every connection, and holds all parts of a
message until the last has come, and no option bounds either.
"""

import errno
import math
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from taskq_protocol import limits
from taskq_protocol.errors import ConfigError
from taskq_protocol.host import descriptors
from taskq_protocol.host.peers import peer_of
from taskq_protocol.wire import zmtp
from taskq_protocol.wire.connections import Commons, Connection, Identify, Message, OnKnock
from taskq_protocol.wire.endpoints import Endpoint
from taskq_protocol.wire.lobby import Lobby
from taskq_protocol.wire.sharing import STRANGERS, Party, Pool
from taskq_protocol.wire.sockets import LONGEST_FRAME, ipc_address

_BACKLOG = 4096
_ACCEPTS_A_STEP = 16
_SWEEP_SECONDS = 1.0
_BYTES_A_PART = 1024  # so that empty ones add up too
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Listener:
    """Call `receive` when `descriptor` is readable, and at `next_deadline`."""

    def __init__(self, bound: socket.socket, identify: Identify, connections: int) -> None:
        lobby = max(1, min(connections // 4, limits.CONNECTIONS_IN_THE_LOBBY))
        seats = Pool(min(connections - lobby, limits.CONNECTIONS), limits.CONNECTIONS_A_USER)
        self._commons = commons = Commons(identify, seats, Lobby(lobby))
        self.descriptor = commons.endpoints.epoll.fileno()
        self.paused = commons.turns.paused  # parties whose messages are left unread
        self._next_sweep = 0.0
        bound.listen(_BACKLOG)
        self._door = Endpoint(commons.endpoints, bound, self._line_up)
        self._door.await_input()
        self._door_is_shut = False

    @property
    def next_deadline(self) -> float:
        """On the monotonic clock."""
        has_chores = self._commons.connections or self._door_is_shut
        return min(self._commons.turns.next_deadline, self._next_sweep if has_chores else math.inf)

    def take_streams(self, on_knock: OnKnock) -> None:
        """It gets each connection that is an end of a stream, just before that is closed here."""
        self._commons.on_knock = on_knock

    def fence(self, before_send: Callable[[], None]) -> None:
        """No message leaves until that has returned."""
        self._commons.before_send = before_send

    def receive(self, most: int) -> Iterator[Message]:
        """A turn's worth of each party's messages."""
        if time.monotonic() >= self._next_sweep:
            self._sweep()
        self._commons.endpoints.dispatch()
        return self._commons.turns.run(most)

    def move_large_messages(self, seconds: float) -> None:
        """For at most so long. In `receive`, each moves only by what its socket's buffer holds."""
        self._commons.endpoints.dispatch_while_flowing(seconds)

    def send(self, connection_id: bytes, data: bytes) -> bool:
        connection = self._commons.connections.get(connection_id)
        return connection is not None and connection.send(data, connection.party)

    def send_to_all(self, data: bytes) -> None:
        for connection in list(self._commons.connections.values()):
            connection.send(data, connection.party)

    def close(self) -> None:
        for connection in list(self._commons.connections.values()):
            connection.close()
        self._door.close()
        self._commons.endpoints.epoll.close()

    def _greet(self, accepted: socket.socket, origin: Any) -> None:
        raise NotImplementedError

    def _line_up(self) -> None:
        self._commons.turns.add(STRANGERS, self._accept)

    def _accept(self) -> None:
        for _ in range(_ACCEPTS_A_STEP):
            try:
                accepted, origin = self._door.socket.accept()
                self._greet(descriptors.set_aside(accepted), origin)
            except BlockingIOError:
                return self._door.await_input()
            except OSError as error:
                if error.errno in _EXHAUSTED:  # trying again at once would spin
                    self._door_is_shut = True
                    return None
        return self._line_up()

    def _sweep(self) -> None:
        self._next_sweep = time.monotonic() + _SWEEP_SECONDS
        for connection in list(self._commons.connections.values()):
            connection.sweep()
        if self._door_is_shut:
            self._door_is_shut = False
            self._door.await_input()


def _by_uid(uid: int | str, data: bytes) -> Party:
    return Party("user", str(uid))


class UnixListener(Listener):
    """The caller holds the lock on `path`, since what is there is replaced."""

    def __init__(
        self, path: Path, *, mode: int, identify: Identify = _by_uid, connections: int | None = None
    ) -> None:
        bound = socket.socket(socket.AF_UNIX)
        try:
            path.unlink(missing_ok=True)
            bound.bind(ipc_address(path).removeprefix("ipc://"))
            os.chmod(path, mode)
        except OSError as error:
            bound.close()
            raise ConfigError(f"cannot listen on {path}: {error.strerror}") from None
        super().__init__(bound, identify, connections or descriptors.for_clients())

    def _greet(self, accepted: socket.socket, origin: Any) -> None:
        _UnixConnection(self._commons, accepted, *peer_of(accepted))


class _UnixConnection(Connection):
    mechanism = b"NULL"

    def __init__(self, commons: Commons, accepted: socket.socket, pid: int, uid: int) -> None:
        super().__init__(commons, accepted, pid)
        self._multipart_bytes = 0
        self._endpoint.write(zmtp.READY)
        self.admit(uid)

    def _on_header(self, flags: int, size: int) -> bool:
        if not (flags & zmtp.MORE or self._multipart_bytes):
            return super()._on_header(flags, size)
        # No message of ours has parts, so none is kept.
        self._multipart_bytes += size + _BYTES_A_PART
        if self._multipart_bytes > LONGEST_FRAME:
            raise zmtp.Violation
        if not flags:
            self._multipart_bytes = 0
        return False

    def _on_frame(self, flags: int, body: bytes) -> Message | None:
        if not flags & zmtp.COMMAND:
            peer = self._sender(body)
            return (peer, body) if peer else None
        if body.startswith(b"\x04PING") and not self._endpoint.unwritten:
            self._endpoint.write(zmtp.command(b"PONG", body[7:23]))
        return None

    def _size_on_the_wire(self, data: bytes) -> int:
        return len(zmtp.header(len(data))) + len(data)

    def _transmit(self, data: bytes) -> None:
        self._endpoint.write(zmtp.header(len(data)) + data)
