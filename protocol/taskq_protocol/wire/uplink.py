"""One of an agent's or a standby's connections to the broker."""

import logging
from collections.abc import Callable
from typing import Generic, TypeVar

import zmq

from taskq_protocol.wire import codec
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.destination import Destination
from taskq_protocol.wire.frames import ASK_AGAIN
from taskq_protocol.wire.loop import Callback, Loop

log = logging.getLogger(__name__)

T = TypeVar("T")

_FRAMES_A_TURN = 64
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


class Uplink(Generic[T]):
    """One that is `tcp_only` has no connection while the destination is a Unix socket."""

    def __init__(
        self,
        loop: Loop,
        destination: Destination,
        frames: codec.Decoder[T],
        *,
        tcp_only: bool = False,
        pings: bool = True,
    ) -> None:
        self.key_refused = False
        self.on_reconnect: Callback = lambda: None
        self.on_connect: Callback = lambda: None
        self.destination = destination
        self._loop, self._frames, self._tcp_only, self._pings = loop, frames, tcp_only, pings
        self._dealer: Dealer | None = None

    def open(self, on_frame: Callable[[T], None], on_drop: Callback = lambda: None) -> None:
        self._on_frame, self._on_drop = on_frame, on_drop
        self.destination.on_move.append(self._move)
        self._attach()

    def send(self, data: bytes) -> bool:
        return self._dealer is not None and self._dealer.send(data)

    def reconnect(self) -> None:
        self._detach()
        self._attach()
        self.on_reconnect()

    def close(self, linger_ms: int = 0) -> None:
        self.destination.on_move.remove(self._move)
        self._detach(linger_ms)

    def _move(self) -> None:
        self._detach()
        self._attach()
        self.key_refused = False
        self._on_drop()

    def _attach(self) -> None:
        bearings, tcp = self.destination.bearings, self.destination.tcp_address
        if address := tcp if self._tcp_only else self.destination.reached:
            credentials = bearings.credentials if bearings and tcp else None
            self._dealer = dealer = Dealer(address, credentials, events=_EVENTS, pings=self._pings)
            assert dealer.monitor is not None
            self._loop.watch(dealer.socket, self._read)
            self._loop.watch(dealer.monitor, self._read_events)

    def _detach(self, linger_ms: int = 0) -> None:
        if dealer := self._dealer:
            assert dealer.monitor is not None
            self._loop.unwatch(dealer.socket)
            self._loop.unwatch(dealer.monitor)
            dealer.close(linger_ms)
        self._dealer = None

    def _read(self) -> None:
        for _ in range(_FRAMES_A_TURN):
            if not self._dealer:
                return
            try:
                data = self._dealer.socket.recv(zmq.NOBLOCK)
                if data != ASK_AGAIN:  # which a standby says to all on its socket, for its clients
                    self._on_frame(self._frames.decode(data))
            except zmq.Again:
                return
            except codec.Malformed as error:
                log.error("cannot read what the broker sent: %s", error)

    def _read_events(self) -> None:
        for event in self._dealer.events() if self._dealer else ():
            if event == zmq.EVENT_DISCONNECTED:
                self._on_drop()
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                self.key_refused = True
            else:
                self.key_refused = False
                self._loop.later(0.01, self.on_connect)  # the socket is writable just after this
