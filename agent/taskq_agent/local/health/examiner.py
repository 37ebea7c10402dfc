"""Running a check in a child process, under a deadline."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from taskq_agent.children import Child
from taskq_agent.loop import Loop
from taskq_agent.processes import Process

_START_SECONDS = 30.0  # for Python, on a machine that is busy
# A call can block beyond SIGKILL. More checks would only pile up behind it, so they become rare.
_MOST_STUCK = 3
_STUCK_PAUSE_SECONDS = 60.0


class Verdict(NamedTuple):
    problem: str | None = None
    users: bool = False  # it is only one user's
    unless_in: float | None = None  # it holds only if nothing more is heard within this


class Examiner:
    """One check at a time. The child may send verdicts that hold for now, as it goes."""

    def __init__(self, loop: Loop, module: str, name: str) -> None:
        self._loop, self._module, self._name = loop, module, name
        self._child: Child | None = None
        self._timer = loop.later(0, lambda: None)
        self._stuck: list[Process] = []
        self._last = Verdict(None)
        self._began = 0.0
        self._as_user = False  # the child has come to what is only one user's

    def run(
        self,
        arguments: Sequence[str],
        then: Callable[[Verdict], None],
        environment: Mapping[str, str] | None = None,
        seconds: float = 0.0,
    ) -> None:
        """The child has `seconds`, besides its start, until its first word."""
        self._then, self._as_user = then, False
        try:
            self._stuck = [each for each in self._stuck if each.alive]
            pause = _STUCK_PAUSE_SECONDS * (len(self._stuck) - _MOST_STUCK + 1)
            if time.monotonic() < self._began + pause:
                self._conclude_in(0, self._last)
                return
            self._child = Child(
                self._loop,
                self._module,
                arguments,
                on_message=self._on_message,
                on_exit=self._on_exit,
                environment=environment,
            )
        except OSError as error:
            self._conclude_in(0, Verdict(f"cannot start jobs: {error.strerror}"))
            return
        self._began = time.monotonic()
        self._conclude_in(seconds + _START_SECONDS, Verdict(f"{self._name} does not answer"))

    def abandon(self) -> None:
        """No verdict comes of the check that is under way. It ends by its own deadline."""
        self._timer.cancel()
        if self._child:
            self._child.dismiss()
        self._child = None

    def _on_message(self, message: bytes) -> None:
        verdict = Verdict(**json.loads(message))
        if verdict.unless_in is None:
            self._conclude(verdict)
        else:
            self._as_user = verdict.users
            self._conclude_in(verdict.unless_in, verdict)

    def _on_exit(self) -> None:
        self._conclude(Verdict(f"cannot start jobs: {self._name} died", self._as_user))

    def _conclude_in(self, seconds: float, verdict: Verdict) -> None:
        self._timer.cancel()
        self._timer = self._loop.later(seconds, lambda: self._conclude(verdict))

    def _conclude(self, verdict: Verdict) -> None:
        self._timer.cancel()
        if child := self._child:
            child.kill()
            if verdict.unless_in and not verdict.users:
                self._stuck.append(child.process)
                self._last = verdict
        self._child = None
        self._then(verdict)
