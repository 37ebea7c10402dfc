"""Which jobs may use a reservation's room on the strength of a prediction.

The reserved job's turn comes when the jobs that were there before it have left its room: without
passing, it would start then. No job passes that is expected to keep it waiting a day beyond that.
"""

import math
from functools import cached_property
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.reservation import Reservation
from taskq_broker.scheduler.run_times import RunTime
from taskq_broker.scheduler.state import Scheduler

_HOUR = 3600.0
_LONGEST_DELAY = 22 * _HOUR  # the rest of the day is for errors
_SHORT = _HOUR  # such a job passes a reservation whose start is unknown
_WORTH_A_WAIT = 600.0  # a reserved job that is quicker than this lets no one go first
_CHEAPER = 2
_DAY = 24 * _HOUR
_LONGEST_WHEN_STUCK = 12 * _HOUR


class _Blocker(NamedTuple):
    """An attempt that the reserved job waits for."""

    age: float
    left: float
    unpredictable: bool
    misled_by: str | None = None  # its owner, if it has run far beyond reason


class Passing:
    """As of one moment, and one state of the reservation."""

    def __init__(self, scheduler: Scheduler, reservation: Reservation) -> None:
        self._scheduler, self._reservation = scheduler, reservation
        self._now = scheduler.cluster.now.wall
        self._overdue = None if reservation.turn is None else self._now - reservation.turn
        self._nodes = reservation.nodes

    def holds_for(self, reservation: Reservation) -> bool:
        """A reservation is renewed whenever a job starts in its room."""
        return reservation.nodes is self._nodes

    def allows(self, entry: QueueEntry, demand: Demand) -> bool:
        run = self._run_time(entry, demand)
        if self._reservation.is_guaranteed or not self._keeps_the_bound(run):
            return False
        length = run.expected if self._overdue is None else run.longest
        return length <= self._gap or self.puts_first(entry, demand)

    def puts_first(self, entry: QueueEntry, demand: Demand) -> bool:
        """Whether the job should not have to wait out the reserved one, though that could start."""
        reserved = self._reservation
        if entry == reserved.entry or demand.preemptible or not self.is_patient:
            return False
        if entry.tier > reserved.entry.tier or not demand.gpus:
            return False
        if demand.user == reserved.demand.user and entry.priority > reserved.entry.priority:
            return False
        run = self._run_time(entry, demand)
        return (
            self._keeps_the_bound(run)
            and _CHEAPER * _cost(demand, run) < _cost(reserved.demand, self._own)
            and not self._has_had_more(demand)
        )

    @property
    def is_patient(self) -> bool:
        """A reserved job gives way for no longer than it will itself keep others waiting."""
        own = self._own
        if self._reservation.is_guaranteed:
            return False
        return own.learned and own.expected >= max(_WORTH_A_WAIT, self._overdue or 0)

    @property
    def longest_time_limit(self) -> float:
        """With which any job would pass now."""
        left = self._reservation.last_chance - self._now
        return min(self._gap, self._allowance, _LONGEST_DELAY, left)

    @cached_property
    def next_review(self) -> float:
        """The gap changes as those in the way grow older, though nothing happens."""
        age = min((blocker.age for blocker in self._blockers), default=0)
        return self._now + min(max(5.0, age / 4), _HOUR)

    def _run_time(self, entry: QueueEntry, demand: Demand) -> RunTime:
        """The slowest of many small jobs is far beyond the mean, but few large ones fit at once."""
        run = self._scheduler.run_time(entry)
        if self._distrusts(demand):
            limit = (demand.time_limit or math.inf) + (demand.grace or 0)
            return RunTime(limit, limit)
        if run.learned and demand.nodes > 1:
            return run._replace(longest=min(run.longest, 2 * run.expected))
        return run

    def _distrusts(self, demand: Demand) -> bool:
        """Or long jobs under short names would gain them GPUs, and overruns follow one another."""
        misled_at = self._scheduler.run_times.misled_at.get(demand.user, -math.inf)
        if self._now < misled_at + _DAY and self._has_had_more(demand):
            return True
        return self._overdue is not None and demand.user in self._overrunning

    def _keeps_the_bound(self, run: RunTime) -> bool:
        if self._now + run.longest > self._reservation.last_chance:
            return False  # the reserved job would then have to wait out a booking
        return run.expected <= _LONGEST_DELAY and run.longest <= self._allowance

    def _has_had_more(self, demand: Demand) -> bool:
        standing, policy = self._scheduler.fair_share.standing, self._scheduler.policy
        own, reserved = (
            standing(it, policy, self._now) for it in (demand, self._reservation.demand)
        )
        return own > reserved

    @cached_property
    def _allowance(self) -> float:
        """The longest that a job may take and still pass."""
        is_stuck = any(blocker.age >= _DAY for blocker in self._blockers)
        if self._overdue is not None:
            # One that has passed may break the bound by itself, and idle GPUs would not mend that.
            return max(
                _LONGEST_DELAY - self._overdue, _LONGEST_WHEN_STUCK if is_stuck else -math.inf
            )
        if self._reservation.turn_by <= self._now + _SHORT:
            return -math.inf
        return _LONGEST_DELAY + (self._gap if is_stuck else 0)

    @cached_property
    def _overrunning(self) -> set[str | None]:
        return {blocker.misled_by for blocker in self._blockers}

    @cached_property
    def _own(self) -> RunTime:
        return self._scheduler.run_time(self._reservation.entry)

    @cached_property
    def _gap(self) -> float:
        """How long the room is expected to stay idle."""
        gap = max((blocker.left for blocker in self._blockers), default=0)
        unknown = self._overdue is None and any(each.unpredictable for each in self._blockers)
        return max(gap, _SHORT) if unknown else gap

    @cached_property
    def _blockers(self) -> list[_Blocker]:
        cluster, now, blockers = self._scheduler.cluster, self._now, []
        for node, key in self._reservation.in_the_way(cluster.nodes):
            _, job, attempt = node.tenants[key]
            if job is None or attempt is None:
                blockers.append(_Blocker(0, 0, unpredictable=True))
                continue
            submission = cluster.submissions[job.number]
            run = self._scheduler.run_times.of(submission, job)
            age = max(0.0, now - (attempt.started_at or now))
            left = (
                0.0
                if job.stopping
                else min(run.left_after(age), node.stated_end_of(key, now) - now)
            )
            unpredictable = not (job.stopping or job.stated_limit or age < run.longest < math.inf)
            misled_by = submission.user if run.is_belied_by(age) else None
            blockers.append(_Blocker(age, left, unpredictable, misled_by))
        return blockers


def _cost(demand: Demand, run: RunTime) -> float:
    return demand.nodes * demand.gpus * (demand.gpu_fraction or 1) * run.expected
