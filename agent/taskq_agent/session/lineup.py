"""Launches that the broker sent ahead of time, each to start as soon as there are CPUs for it.

For jobs of a few milliseconds, the trip to the broker and its disk would take longer than the
job. One that is not reached in a moment is handed back, so that the broker decides again.
"""

from typing import NamedTuple

from taskq_agent.executor import Executor, Tell
from taskq_protocol.messages.attempts import Ended, HandedBack, Held, Launch, News, Report

_PATIENCE_SECONDS = 0.25


class _Waiting(NamedTuple):
    launch: Launch
    since: float


class Lineup:
    """Stands before an executor, and takes the orders that may concern a launch that waits."""

    def __init__(self, executor: Executor, tell: Tell) -> None:
        self._executor, self._tell = executor, tell
        self._waiting: dict[str, _Waiting] = {}
        self._cpus = 0
        self._cpus_taken: dict[str, int] = {}  # by the attempts that the executor has
        self._longest = 0

    @property
    def well_stocked(self) -> bool:
        """While it is, results can wait to be sent together, and share a commit."""
        return 2 * len(self._waiting) > self._longest > 2

    def take_stock(self, cpus: int) -> list[Held]:
        """What the executor holds and what waits here. The count of CPUs starts again from it."""
        held = self._executor.held()
        running = (each for each in held if not isinstance(each.progress, Ended | HandedBack))
        self._cpus, self._cpus_taken = cpus, {each.key: each.allocation.cpus for each in running}
        return held + [Held(key, each.launch.allocation) for key, each in self._waiting.items()]

    def start(self, launch: Launch, now: float) -> None:
        if launch.ahead:
            self._waiting.setdefault(launch.key, _Waiting(launch, now))
            self._longest = len(self._waiting)
        else:
            self._pass_on(launch)

    def stop(self, key: str, grace: float | None) -> None:
        if self._waiting.pop(key, None):
            self._tell(HandedBack(key, "it was stopped"))
        else:
            self._executor.stop(key, grace)

    def set_time_limit(self, key: str, seconds: float) -> None:
        if key in self._waiting:
            self._waiting[key].launch.time_limit = seconds
        else:
            self._executor.set_time_limit(key, seconds)

    def note(self, news: News) -> None:
        if isinstance(news, Ended | HandedBack):
            self._cpus_taken.pop(news.key, None)
        elif isinstance(news, Report):  # a reload may have changed them
            self._cpus = news.report.cpus

    def advance(self, now: float) -> None:
        overdue = False
        while self._waiting:
            launch, since = next(iter(self._waiting.values()))
            overdue |= now - since > _PATIENCE_SECONDS  # those behind it must not overtake it
            if not overdue and sum(self._cpus_taken.values()) + launch.allocation.cpus > self._cpus:
                return
            del self._waiting[launch.key]
            if overdue:
                self._tell(HandedBack(launch.key, "its turn did not come"))
            else:
                self._pass_on(launch)

    def _pass_on(self, launch: Launch) -> None:
        self._cpus_taken[launch.key] = launch.allocation.cpus
        self._executor.start(launch)
