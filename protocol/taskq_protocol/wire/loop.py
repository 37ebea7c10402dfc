"""A small event loop over ZeroMQ sockets, descriptors and timers."""

import heapq
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import zmq

from taskq_protocol.wire.dealer import Socket

Callback = Callable[[], None]


@dataclass(order=True, slots=True)
class Timer:
    due: float
    callback: Callback | None = field(compare=False)

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self) -> None:
        self._poller = zmq.Poller()
        self._readers: dict[Socket | int, Callback] = {}
        self._timers: list[Timer] = []

    def watch(self, source: Socket | int, on_readable: Callback) -> None:
        """`on_readable` must not block: it may be called when there is nothing to read."""
        self._readers[source] = on_readable
        self._poller.register(source, zmq.POLLIN)

    def unwatch(self, source: Socket | int) -> None:
        del self._readers[source]
        self._poller.unregister(source)

    def later(self, seconds: float, callback: Callback) -> Timer:
        timer = Timer(time.monotonic() + seconds, callback)
        heapq.heappush(self._timers, timer)
        return timer

    def every(self, seconds: float, callback: Callback) -> None:
        def run() -> None:
            self.later(seconds, run)
            callback()

        self.later(seconds, run)

    def turn(self, most: float = 60) -> None:
        """Waits for something to happen, and handles it."""
        while self._timers and self._timers[0].callback is None:
            heapq.heappop(self._timers)
        pause = min(self._timers[0].due - time.monotonic() if self._timers else 60, 60, most)
        for source, _ in self._poller.poll(max(0, math.ceil(pause * 1000))):
            if callback := self._readers.get(source):
                callback()
        now = time.monotonic()
        while self._timers and self._timers[0].due <= now:
            if callback := heapq.heappop(self._timers).callback:
                callback()
