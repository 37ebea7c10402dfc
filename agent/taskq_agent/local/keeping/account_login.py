"""The login environment, for a job that brings none of its own."""

import time
from collections.abc import Callable
from typing import Any

from taskq_agent import processes
from taskq_agent.local.keeping.termination import Termination
from taskq_agent.local.programs import LaunchFailure
from taskq_agent.shell_text import conda_functions
from taskq_protocol.host.login import LoginFailed, login_variables
from taskq_protocol.values.job_variables import ARRAY_ID, ATTEMPT

_SHARED_SECONDS = 60.0
_SLOW_SECONDS = 3.0


class AccountLogin:
    """A profile can take a second, so an array's tasks share what it gave. Other jobs see edits."""

    def __init__(self) -> None:
        self._variables: dict[str, str] = {}
        self._shared_by: tuple[str, str] | None = None
        self._until = 0.0

    def variables(
        self, claim: dict[str, Any], bide: Callable[[str | None], None]
    ) -> dict[str, str]:
        """`bide` is called often, with the reason for waiting if it is long, and may raise."""
        own, began = claim["environment"], time.monotonic()
        tasks = (own[ARRAY_ID], own[ATTEMPT]) if ARRAY_ID in own else None
        if tasks and tasks == self._shared_by and began < self._until:
            return self._variables
        why = f"running your login profile on {claim['node']}"
        try:
            self._variables = login_variables(
                lambda: bide(why if time.monotonic() - began > _SLOW_SECONDS else None)
            )
        except LoginFailed as failure:
            raise LaunchFailure(f"on {claim['node']}, {failure}") from None
        finally:
            _end_what_it_left()
        if not claim.get("container"):  # a client sees to this only in scripts that it can read
            self._variables = conda_functions(self._variables) | self._variables
        self._shared_by, self._until = tasks, time.monotonic() + _SHARED_SECONDS
        bide(None)
        return self._variables


def _end_what_it_left() -> None:
    """An `ssh-agent`, say, which would pass for the job's, or else for the next job's."""
    if processes.reap().has_more:  # most often not, which spares a look at every process
        Termination(0, 0.0, None).finish()
        processes.reap()
