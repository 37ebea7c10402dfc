"""Going through the line without trying each member of a family that is sure to wait.

A family's first and last members are always in the line, so all else keeps its order. The others
enter one by one, unless trying them is futile. Then they are set aside until the pass next decides
something, and those whose turn has gone by meanwhile count as tried.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.scheduler import allowances
from taskq_broker.scheduler.passes.futility import is_plain
from taskq_broker.scheduler.queue.families import Family
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.state import Scheduler

_FEW_DEMANDS = 4


class _Rest(NamedTuple):
    """The members of a family from `start` on."""

    family: Family
    start: int
    tried: int = 0  # in vain, since the last decision


class Skimmer:
    def __init__(
        self,
        scheduler: Scheduler,
        demands: Iterable[Demand],
        families: Iterable[Family],
        is_futile: Callable[[Family, int], bool],
    ) -> None:
        self._blocked, self._is_futile = scheduler.plan.blocked, is_futile
        self._behind: dict[Demand, _Rest] = {}  # by the member that is in the line before them
        self._log: list[tuple[QueueEntry, _Rest | None]] = []  # each try, and what it set aside
        offered = list(demands)
        for family in families:
            if len(family.demands) > _FEW_DEMANDS and is_plain(scheduler, family):
                offered += family.demands[0], family.demands[-1]
                self._behind[family.demands[0]] = _Rest(family, 1)
            else:
                offered += family.demands
        queues, now = scheduler.backlog.queues, scheduler.cluster.now.wall
        self.line = allowances.line_up(scheduler, queues, offered, now)

    def note_try(self, entry: QueueEntry, demand: Demand, *, has_decided: bool) -> None:
        aside = None
        if rest := self._behind.pop(demand, None):
            tried = 0 if has_decided else rest.tried + 1
            # Ever more seldom, since asking costs as much as a try.
            if tried.bit_count() == 1 and self._is_futile(rest.family, rest.start):
                aside = rest
            else:
                self._offer(rest._replace(tried=tried))
        if aside or self._log:
            self._log.append((entry, aside))
        if has_decided:
            self.take_back()

    def take_back(self) -> None:
        """Whatever is tried between a family's first and last ties with it in all but age."""
        youngest = None
        while self._log:
            entry, rest = self._log.pop()
            youngest = max(youngest or entry.age, entry.age)
            if rest:
                family, start, _ = rest
                end = bisect_right(family.entries, youngest, start, key=lambda each: each.age)
                self._blocked.add_part(family, range(start, end))
                self._offer(_Rest(family, end))

    def _offer(self, rest: _Rest) -> None:
        family, start, tried = rest
        if start < len(family.demands) - 1:
            self.line.offer_again(family.demands[start])
            self._behind[family.demands[start]] = _Rest(family, start + 1, tried)
