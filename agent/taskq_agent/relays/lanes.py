"""The workers of one user's queue. One makes all calls, until a slow submission takes a second."""

import math
from pathlib import Path
from typing import NamedTuple

from taskq_agent.account import Account
from taskq_agent.loop import Loop
from taskq_agent.relays.calls import Cancel, Poll
from taskq_agent.relays.definition import Definition
from taskq_agent.relays.workers import Worker

# A second worker costs a process, and over ssh a login.
_SLOW_SECONDS = 3.0


class Turn(NamedTuple):
    worker: Worker
    free_at: float


class Lanes:
    def __init__(self, loop: Loop, definition: Definition, account: Account, lock: Path) -> None:
        self.lock = lock
        self._first = Worker(loop, definition, account, lock=str(lock))
        self._second = Worker(loop, definition, account)

    @property
    def definition(self) -> Definition:
        return self._first.definition

    def redefine(self, definition: Definition) -> None:
        self._first.definition = self._second.definition = definition

    def for_submitting(self) -> Turn:
        return Turn(self._first, math.inf if self._first.call else 0.0)

    def for_following(self) -> Turn:
        """For polls and cancels. They stay with one worker, which may be reading the accounts."""
        first, second = self._first, self._second
        if second.call or isinstance(first.call, Poll | Cancel):
            return Turn(second, math.inf)
        if second.running:
            return Turn(second, 0.0)
        return Turn(second, first.called_at + _SLOW_SECONDS) if first.call else Turn(first, 0.0)

    def close(self) -> None:
        self._first.close()
        self._second.close()
