"""Connections that speak CURVE. libzmq does all the cryptography, on the frames that we let by.

Each has a private Unix socket to one ROUTER, which knows it by our id. Whether a frame is the
last of its message is encrypted, so what goes in is counted until it comes out.
"""

import os
import socket
from collections import deque
from contextlib import suppress
from functools import partial

import zmq

from taskq_protocol.host.peers import peer_of
from taskq_protocol.wire import codec, zmtp
from taskq_protocol.wire.connections import (
    OVER_BUDGET,
    SMALL_BYTES,
    Commons,
    Connection,
    Message,
    Peer,
)
from taskq_protocol.wire.dealer import Socket
from taskq_protocol.wire.endpoints import Endpoint
from taskq_protocol.wire.frames import Forwarded, Returned, refusal_of_any_call
from taskq_protocol.wire.sharing import Party

DESCRIPTORS_A_CONNECTION = 3

_SEAL_BYTES = 33
_PING_BYTES = _SEAL_BYTES + 7
_PONG_HEADER = zmtp.header(_SEAL_BYTES + 5)
_HANDSHAKE_FRAMES = 2  # HELLO and INITIATE
_HANDSHAKE_FRAME_BYTES = 2048
_BYTES_TO_KEEP_A_FRAME = 8 << 10  # a short one can pin one of libzmq's read buffers
_WINDOW_BYTES = 4 << 20
_READ_BYTES = 96 << 10  # from 128 KiB, malloc would map and unmap pages for each reply
_CONNECT_SECONDS = 2.0

_forwarded = codec.Decoder[Forwarded](Forwarded)


class CurveConnection(Connection):
    mechanism = b"CURVE"

    def __init__(
        self, commons: Commons, accepted: socket.socket, address: str, router: Socket
    ) -> None:
        self._router = router
        self._inner: Endpoint | None = None
        self._address = f"ipc://@taskq-{os.urandom(16).hex()}"
        self._handshake_frames = 0
        self._greeting_left = zmtp.GREETING_BYTES  # of libzmq's; the peer has had ours
        self._inside: deque[tuple[Party, int]] = deque()  # the frames that libzmq holds
        self._inside_bytes = 0
        self._is_stalled = False
        super().__init__(commons, accepted, address)

    def on_opened(self, parts: list[bytes]) -> None:
        """libzmq has a whole message. None of ours has more than one part."""
        for data in parts:
            while self._inside and self._let_go(0) != len(data) + _SEAL_BYTES:
                pass
        self._resume()
        if len(parts) > 1 or not (peer := self._sender(data)):
            return
        cost, incoming = len(data) + _BYTES_TO_KEEP_A_FRAME, self._commons.incoming
        if peer.party != self.party and not incoming.has_room(peer.party, cost):
            # Reading no further would hold up the node's other users.
            with suppress(codec.Malformed):
                ticket = _forwarded.decode(data).ticket
                peer.send(codec.encode(Returned(ticket, refusal_of_any_call(OVER_BUDGET))))
            return
        incoming.take(peer.party, cost)
        self._commons.turns.add(peer.party, partial(self._deliver, peer, data))

    def close(self) -> None:
        super().close()
        while self._inside:
            self._let_go(0)
        if self._inner:
            with suppress(zmq.ZMQError):  # libzmq may have let go of it first
                self._router.disconnect(self._address)
            self._inner.close()
            self._inner = None

    def _deliver(self, peer: Peer, data: bytes) -> Message:
        self._commons.incoming.give_back(peer.party, len(data) + _BYTES_TO_KEEP_A_FRAME)
        return peer, data

    # Inwards

    def _on_header(self, flags: int, size: int) -> bool:
        if self.credential is None:
            self._handshake_frames += 1
            if size > _HANDSHAKE_FRAME_BYTES or self._handshake_frames > _HANDSHAKE_FRAMES:
                raise zmtp.Violation
        elif self._inside and not self._commons.incoming.has_room(self.party, SMALL_BYTES):
            self._refuse(OVER_BUDGET)
            return False
        return super()._on_header(flags, size)

    def _on_frame(self, flags: int, body: bytes) -> None:
        self._inner = self._inner or self._connect()
        if self.credential is not None:
            self._inside.append((self.party, len(body)))
            self._inside_bytes += len(body) + _BYTES_TO_KEEP_A_FRAME
            self._commons.incoming.take(self.party, len(body) + _BYTES_TO_KEEP_A_FRAME)
        self._inner.write(zmtp.header(len(body), flags & ~zmtp.MORE) + body)

    def _let_go(self, position: int) -> int:
        party, size = self._inside[position]
        del self._inside[position]
        self._inside_bytes -= size + _BYTES_TO_KEEP_A_FRAME
        self._commons.incoming.give_back(party, size + _BYTES_TO_KEEP_A_FRAME)
        return size

    def _can_go_on(self) -> bool:
        self._is_stalled = self._inside_bytes > _WINDOW_BYTES
        return not self._is_stalled

    def _on_end(self) -> None:
        self._is_stalled = bool(self._inside)  # its last words have yet to come out
        if not self._is_stalled:
            self.close()

    def _resume(self) -> None:
        if self._is_stalled:
            self._is_stalled, self._sweeps = False, 0
            self._line_up()

    def _is_pending(self) -> bool:
        return self._is_stalled or super()._is_pending()

    def _connect(self) -> Endpoint:
        """libzmq connects to us, since only then can we name the connection, also for ZAP."""
        try:
            with socket.socket(socket.AF_UNIX) as door:
                door.bind(self._address.replace("ipc://@", "\0"))
                door.listen()
                door.settimeout(_CONNECT_SECONDS)
                self._router.connect_routing_id = self._router.zap_domain = self.id
                self._router.connect(self._address)
                while peer_of(accepted := door.accept()[0]).pid != os.getpid():
                    accepted.close()
            inner = Endpoint(self._commons.endpoints, accepted, self._pass_outwards)
        except OSError:
            with suppress(zmq.ZMQError):
                self._router.disconnect(self._address)
            raise zmtp.Violation from None
        inner.write(zmtp.greeting(self.mechanism))
        inner.await_input()
        return inner

    # Outwards

    def _size_on_the_wire(self, data: bytes) -> int:
        return len(zmtp.header(size := len(data) + _SEAL_BYTES)) + size

    def _transmit(self, data: bytes) -> None:
        self._router.send(self.id, zmq.SNDMORE)
        self._router.send(data)

    def _pass_outwards(self) -> None:
        assert self._inner is not None
        if (data := self._inner.read(_READ_BYTES)) is None:
            self.close()
            return
        if self._greeting_left:
            data, self._greeting_left = (
                data[self._greeting_left :],
                max(0, self._greeting_left - len(data)),
            )
        if len(data) == len(_PONG_HEADER) + _PONG_HEADER[1] and data.startswith(_PONG_HEADER):
            self._forget_a_ping()
        self._endpoint.write(data)
        if not self._endpoint.unwritten:
            self._inner.await_input()

    def _on_written(self, size: int) -> None:
        super()._on_written(size)
        if self._inner and not self.closed and not self._endpoint.unwritten:
            self._inner.await_input()

    def _forget_a_ping(self) -> None:
        """It never comes out, so those of an idle connection would fill its window."""
        sizes = [size for _, size in self._inside]
        if _PING_BYTES in sizes:
            self._let_go(sizes.index(_PING_BYTES))
            self._resume()
