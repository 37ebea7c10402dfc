"""Launches that the broker sent ahead of time, each to start as soon as there are CPUs for it.

For jobs of a few milliseconds, the trip to the broker and its disk would take longer than the
job. One that is not reached in a moment is handed back, so that the broker decides again.
"""

from collections.abc import Iterator
from typing import NamedTuple

from taskq_protocol.attempts import Ended, HandedBack, Held, Launch, News

_PATIENCE_SECONDS = 0.25


class _Waiting(NamedTuple):
    launch: Launch
    since: float


class Lineup:
    def __init__(self) -> None:
        self._waiting: dict[str, _Waiting] = {}
        self._cpus: dict[str, int] = {}  # of the attempts that the executor has
        self._free = 0
        self._longest = 0

    @property
    def well_stocked(self) -> bool:
        """While it is, results can wait to be sent together, and share a commit."""
        return 2 * len(self._waiting) > self._longest > 2

    def count(self, cpus: int, held: list[Held]) -> list[Held]:
        """Starts a session from what the executor holds, and returns what waits here."""
        running = (each for each in held if not isinstance(each.progress, Ended | HandedBack))
        self._cpus = {each.key: each.allocation.cpus for each in running}
        self._free = cpus - sum(self._cpus.values())
        return [Held(key, each.launch.allocation) for key, each in self._waiting.items()]

    def admit(self, launch: Launch, now: float) -> bool:
        """Whether the launch is for the executor now."""
        if launch.ahead:
            self._waiting.setdefault(launch.key, _Waiting(launch, now))
            self._longest = len(self._waiting)
        else:
            self._take_cpus(launch)
        return not launch.ahead

    def waiting(self, key: str) -> Launch | None:
        return self._waiting[key].launch if key in self._waiting else None

    def withdraw(self, key: str) -> bool:
        return self._waiting.pop(key, None) is not None

    def note(self, news: News) -> None:
        if isinstance(news, Ended | HandedBack):
            self._free += self._cpus.pop(news.key, 0)

    def advance(self, now: float) -> Iterator[Launch | HandedBack]:
        while self._waiting:
            launch, since = next(iter(self._waiting.values()))
            overdue = now - since > _PATIENCE_SECONDS
            if not overdue and launch.allocation.cpus > self._free:
                return
            del self._waiting[launch.key]
            if overdue:
                yield HandedBack(launch.key, "its turn did not come")
            else:
                self._take_cpus(launch)
                yield launch

    def _take_cpus(self, launch: Launch) -> None:
        if launch.key not in self._cpus:
            self._cpus[launch.key] = launch.allocation.cpus
            self._free -= launch.allocation.cpus
