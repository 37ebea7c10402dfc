"""One of the agent's connections to the broker."""

import logging
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import zmq

from taskq_agent.loop import Callback, Loop
from taskq_protocol.wire import codec
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.keys import Credentials

log = logging.getLogger(__name__)

T = TypeVar("T")

_FRAMES_A_TURN = 64
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED


class Destination(NamedTuple):
    address: str
    credentials: Credentials | None = None


class Uplink(Generic[T]):
    def __init__(self, loop: Loop, destination: Destination, frames: codec.Decoder[T]) -> None:
        self.key_refused = False
        self.on_reconnect: Callback = lambda: None
        self._loop, self._destination, self._frames = loop, destination, frames

    def open(self, on_frame: Callable[[T], None], on_drop: Callback = lambda: None) -> None:
        self._on_frame, self._on_drop = on_frame, on_drop
        self._attach()

    def send(self, data: bytes) -> bool:
        return self._dealer.send(data)

    def reconnect(self) -> None:
        self.close()
        self._attach()
        self.on_reconnect()

    def close(self, linger_ms: int = 0) -> None:
        assert self._dealer.monitor is not None
        self._loop.unwatch(self._dealer.socket)
        self._loop.unwatch(self._dealer.monitor)
        self._dealer.close(linger_ms)

    def _attach(self) -> None:
        self._dealer = Dealer(*self._destination, events=_EVENTS)
        assert self._dealer.monitor is not None
        self._loop.watch(self._dealer.socket, self._read)
        self._loop.watch(self._dealer.monitor, self._read_events)

    def _read(self) -> None:
        for _ in range(_FRAMES_A_TURN):
            try:
                self._on_frame(self._frames.decode(self._dealer.socket.recv(zmq.NOBLOCK)))
            except zmq.Again:
                return
            except codec.Malformed as error:
                log.error("cannot read what the broker sent: %s", error)

    def _read_events(self) -> None:
        for event in self._dealer.events():
            if event == zmq.EVENT_DISCONNECTED:
                self._on_drop()
            elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                self.key_refused = True
            else:
                self.key_refused = False
                self._loop.later(0.01, lambda: None)  # the socket is writable just after this
