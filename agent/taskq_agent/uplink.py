"""The agent's socket to the broker."""

import logging
from collections.abc import Callable

import zmq
from zmq.utils.monitor import recv_monitor_message

from taskq_agent.loop import Loop
from taskq_agent.reporter import BrokerFrame
from taskq_protocol import codec
from taskq_protocol.sockets import Socket

log = logging.getLogger(__name__)

_FRAMES_A_TURN = 64

_frames = codec.Decoder[BrokerFrame](BrokerFrame)


class Uplink:
    def __init__(self, loop: Loop, connect: Callable[[], Socket]) -> None:
        self._loop = loop
        self._connect = connect

    def open(self, on_frame: Callable[[BrokerFrame], None], on_drop: Callable[[], None]) -> None:
        self._on_frame, self._on_drop = on_frame, on_drop
        self._attach()

    def send(self, data: bytes) -> bool:
        try:
            self._socket.send(data, zmq.NOBLOCK)
        except zmq.Again:
            return False
        return True

    def reconnect(self) -> None:
        self.close()
        self._attach()

    def close(self, linger_ms: int = 0) -> None:
        self._loop.unwatch(self._socket)
        self._loop.unwatch(self._monitor)
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close(linger_ms)

    def _attach(self) -> None:
        self._socket = self._connect()
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        self._monitor = self._socket.get_monitor_socket(events)
        self._loop.watch(self._socket, self._read)
        self._loop.watch(self._monitor, self._read_monitor)
        # The handshake may have come before the monitor, or the socket be writable just after it.
        self._wake_soon()

    def _read(self) -> None:
        for _ in range(_FRAMES_A_TURN):
            try:
                self._on_frame(_frames.decode(self._socket.recv(zmq.NOBLOCK)))
            except zmq.Again:
                return
            except codec.Malformed as error:
                log.error("cannot read what the broker sent: %s", error)

    def _read_monitor(self) -> None:
        if recv_monitor_message(self._monitor)["event"] == zmq.EVENT_DISCONNECTED:
            self._on_drop()
        else:
            self._wake_soon()

    def _wake_soon(self) -> None:
        self._loop.later(0.01, lambda: None)
