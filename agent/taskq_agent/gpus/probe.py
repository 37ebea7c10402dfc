"""Taking samples through the probe process, under a deadline."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from taskq_agent.children import Child
from taskq_agent.gpus import driver
from taskq_agent.gpus.readings import Sample
from taskq_agent.loop import Callback, Loop, Timer
from taskq_agent.processes import Process
from taskq_protocol.values.units import format_duration
from taskq_protocol.wire.codec import Malformed, unpack

_PERIOD_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 30.0
_NO_DRIVER_PAUSE_SECONDS = 300.0

# A first nvmlInit can be very slow, so a late probe is given longer before it is killed.
_KILL_AFTER_TIMEOUTS = 3
# A call can block beyond SIGKILL. More probes would only pile up behind it.
_MOST_STUCK_PROBES = 3


class Probe:
    def __init__(
        self, loop: Loop, timeout: Callable[[], float], on_sample: Callable[[Sample], None]
    ) -> None:
        self._loop, self._timeout, self._on_sample = loop, timeout, on_sample
        self._child: Child | None = None
        self._killed: list[Process] = []
        self._failures = 0
        self._asked_at: float | None = None
        self._late = False
        self._timer: Timer = loop.later(0, self._ask)
        self._await_this: list[Callback] = []
        self._await_next: list[Callback] = []

    def refresh(self, then: Callback) -> None:
        """Calls `then` once a sample that is begun after now has been delivered, or has failed."""
        if self._late:
            then()
            return
        self._await_next.append(then)
        self.hurry(0)

    def hurry(self, seconds: float) -> None:
        if self._asked_at is None and self._timer.due > time.monotonic() + seconds:
            self._set_timer(seconds, self._ask)

    def _ask(self) -> None:
        self._await_this, self._await_next = self._await_next, []
        with suppress(OSError):
            self._killed = [process for process in self._killed if process.alive]
        if len(self._killed) >= _MOST_STUCK_PROBES:
            self._fail("the NVIDIA driver hangs")
            return
        try:
            self._child = self._child or Child(
                self._loop,
                driver.__name__,
                on_message=self._on_message,
                on_exit=lambda: self._fail("the NVIDIA driver crashed the probe"),
                environment=os.environ,
            )
        except OSError as error:
            self._fail(f"cannot start the GPU probe: {error.strerror}")
            return
        self._child.send(b"sample")
        self._asked_at = time.monotonic()
        self._set_timer(self._timeout(), self._on_late)

    def _on_message(self, message: bytes) -> None:
        try:
            sample = Sample(last=True) if message == driver.ABSENT else unpack(message, Sample)
        except Malformed:
            self._fail("the NVIDIA driver gives answers that make no sense")
            return
        pause = _PERIOD_SECONDS
        if sample.last:
            self._drop_child()
            absent = not sample.problem and not sample.gpus
            pause = _NO_DRIVER_PAUSE_SECONDS if absent else self._back_off()
        elif self._late:  # it may describe the GPUs as they were long ago
            self._late = False
            self._ask()
            return
        else:
            self._failures = 0
        self._rest(pause)
        self._deliver(sample)

    def _on_late(self) -> None:
        problem = f"the NVIDIA driver has not answered in {format_duration(self._timeout())}"
        self._late, rest = True, self._timeout() * (_KILL_AFTER_TIMEOUTS - 1)
        self._set_timer(rest, lambda: self._fail(problem, 0))
        self._await_this += self._await_next
        self._await_next = []
        self._deliver(Sample(problem=problem))

    def _fail(self, problem: str, pause: float | None = None) -> None:
        self._drop_child()
        self._rest(self._back_off() if pause is None else pause)
        self._deliver(Sample(problem=problem))

    def _deliver(self, sample: Sample) -> None:
        waiting, self._await_this = self._await_this, []
        self._on_sample(sample)
        for callback in waiting:
            callback()

    def _rest(self, pause: float) -> None:
        self._asked_at, self._late = None, False
        self._set_timer(0 if self._await_next else pause, self._ask)

    def _back_off(self) -> float:
        self._failures += 1
        return min(self._failures, _LONGEST_PAUSE_SECONDS)

    def _drop_child(self) -> None:
        if self._child:
            self._child.kill()
            self._killed.append(self._child.process)
            self._child = None

    def _set_timer(self, seconds: float, callback: Callback) -> None:
        self._timer.cancel()
        self._timer = self._loop.later(seconds, callback)
