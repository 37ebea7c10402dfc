"""The GPU time that each project has had this month, and what its running jobs may still take."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import inf
from typing import NamedTuple

from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.months import Month, monthly_time
from taskq_broker.scheduler.cluster_view import ClusterView
from taskq_broker.scheduler.run_times import RunTimes

_ROUNDING = 1e-3
# A job without a time limit is counted on for this long, or a whole array would start on nothing.
LEAST_RUN = 60.0

Spending = dict[tuple[int, str], float]  # GPU-seconds, by month and project


class Balance(NamedTuple):
    """In GPU-seconds."""

    used: float = 0.0
    committed: float = 0.0  # to running jobs, beyond that
    gpus: float = 0.0  # that they hold

    def left_of(self, budget: float) -> float:
        return budget - self.used - self.committed


def covers(left: float, cost: float | None) -> bool:
    """A job without a time limit has no cost that is known."""
    return left > _ROUNDING if cost is None else left >= cost - _ROUNDING


class Budgets:
    """It counts for every project, since a budget may be set in the middle of a month."""

    def __init__(self, cluster: ClusterView, run_times: RunTimes) -> None:
        self.spent: Spending = {}  # by attempts that have ended
        self._cluster, self._run_times = cluster, run_times
        self._running: defaultdict[str, dict[str, tuple[Job, Attempt]]] = defaultdict(dict)
        self._month = Month(0, inf, -inf)
        self._balances: dict[str, Balance] = {}
        self._balanced_at = -inf

    @property
    def month(self) -> Month:
        now = self._cluster.now.wall
        if not self._month.start <= now < self._month.end:
            self._month = Month.at(now)
        return self._month

    def charge(self, project: str, job: Job, attempt: Attempt, sign: int) -> None:
        """An attempt begins (`sign` 1) or ends (-1)."""
        if sign < 0:
            del self._running[project][attempt.key]
            self._balances.pop(project, None)
            return
        self._running[project][attempt.key] = job, attempt
        if project in self._balances:
            self._balances[project] = self._with(self._balances[project], [(job, attempt)])

    def spend(self, project: str, attempt: Attempt, until: float) -> Spending:
        """Of an attempt that is over. Returns the sums that have changed."""
        sums = {
            (month, project): self.spent.get((month, project), 0.0) + seconds
            for month, seconds in monthly_time(attempt, until)
        }
        self.spent |= sums
        self._balances.pop(project, None)
        return sums

    def forget_balances(self) -> None:
        """A time limit may have changed."""
        self._balances.clear()

    def balance(self, project: str) -> Balance:
        if self._balanced_at != self._cluster.now.wall:
            self._balanced_at, self._balances = self._cluster.now.wall, {}
        if project not in self._balances:
            balance = Balance(self.spent.get((self.month.number, project), 0.0))
            self._balances[project] = self._with(balance, self.running(project))
        return self._balances[project]

    def running(self, project: str) -> Iterator[tuple[Job, Attempt]]:
        return iter(self._running.get(project, {}).values())

    def length(self, job: Job) -> float:
        """For how long an attempt is counted on."""
        if job.time_limit:
            return job.time_limit
        run = self._run_times.of(self._cluster.submissions[job.number], job)
        return max(LEAST_RUN, run.expected if run.learned else 0.0)

    def _with(self, balance: Balance, running: Iterable[tuple[Job, Attempt]]) -> Balance:
        now, month = self._cluster.now.wall, self.month
        used, committed, gpus = balance
        for job, attempt in running:
            age = max(0.0, now - attempt.downtime - (attempt.started_at or now))
            used += month.time_of(attempt, now)
            committed += attempt.gpus * max(0.0, self.length(job) - age)
            gpus += attempt.gpus
        return Balance(used, committed, gpus)
