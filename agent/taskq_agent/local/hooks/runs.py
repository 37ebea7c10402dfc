"""The agent's side of one run of a hook. A verdict comes of it, whatever becomes of its runner."""

import json
from collections.abc import Callable

from taskq_agent.children import Child
from taskq_agent.local.hooks import runner
from taskq_agent.local.hooks.runner import Task, Verdict
from taskq_agent.local.site_text import agents_environment
from taskq_agent.loop import Loop
from taskq_agent.processes import NO_PROCESS
from taskq_protocol.values.job_variables import RESERVED

_START_SECONDS = 30.0  # for Python and an fsync, on a machine that is busy
_TRY_AGAIN_SECONDS = 1.0
_MOST_RUNNERS = 3


class Run:
    def __init__(
        self, loop: Loop, task: Task, then: Callable[[Verdict], None], wait: float = 0.0
    ) -> None:
        """It may have to `wait` so long for a runner of an earlier agent's."""
        self.hook, self.stopped, self.process = task.hook, False, NO_PROCESS
        self._loop, self._task, self._then = loop, task, then
        self._child: Child | None = None
        self._runners, self._trouble = 0, "does not answer"
        patience = wait + task.seconds + 2 * runner.GRACE_SECONDS + _START_SECONDS
        self._deadline = loop.later(patience, lambda: self._conclude(Verdict(self._trouble)))
        self._next = loop.later(0, self._start)

    def stop(self) -> None:
        self.stopped = True
        if self._child:
            self._child.send(runner.STOP)

    def _start(self) -> None:
        # An agent that was started within a job has that job's.
        own = {name: it for name, it in agents_environment().items() if not _names_a_job(name)}
        try:
            self._child = Child(
                self._loop,
                runner.__name__,
                on_message=lambda message: self._conclude(Verdict(*json.loads(message))),
                on_exit=self._on_exit,
                environment=own,
            )
        except OSError as error:
            self._trouble = f"cannot be run: {error.strerror}"
            self._next = self._loop.later(_TRY_AGAIN_SECONDS, self._start)
            return
        self.process, self._trouble = self._child.process, "does not answer"
        self._runners += 1
        self._child.send(json.dumps(self._task).encode())
        if self.stopped:
            self.stop()

    def _on_exit(self) -> None:
        """The next runner finds out from the receipt how far this one came."""
        self._child = None
        if self._runners < _MOST_RUNNERS:
            self._start()
        else:
            self._conclude(Verdict("cannot be run: the process that starts it keeps dying"))

    def _conclude(self, verdict: Verdict) -> None:
        self._deadline.cancel()
        self._next.cancel()
        if self._child:
            self._child.kill()
        self._then(verdict)


def _names_a_job(variable: str) -> bool:
    return variable in RESERVED and variable.startswith("TASKQ_")
