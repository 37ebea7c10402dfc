"""How much each user and project has had, with the past fading, and how much they hold now."""

import math
from collections import Counter

from msgspec import Struct

from taskq_broker.model.demand import Demand
from taskq_broker.model.policy import Policy, account_of

HALF_LIFE_SECONDS = 86400.0

# CPUs count a little, so that users take turns on a machine without GPUs too.
_CPU_WEIGHT = 0.01
_LONGEST_LOOK_AHEAD = 3600.0
_DECAY = math.log(2) / HALF_LIFE_SECONDS


class Usage(Struct, array_like=True):
    """Decayed GPU-seconds, as of the steady time `at`."""

    amount: float
    at: float


class FairShare:
    """By account: see `account_of`. A user in no project stands as a project of their own."""

    def __init__(self) -> None:
        self.usage: dict[str, Usage] = {}
        self.unsaved = False
        self.skew = 0.0  # of the wall clock, by which `now` is given
        self._rate: dict[str, float] = {}
        self._attempts: Counter[str] = Counter()
        self._quota_gpus: dict[str, float] = {}
        self._quota_attempts: Counter[str] = Counter()
        self._typical_run = 1.0

    def charge(
        self,
        user: str,
        project: str | None,
        gpus: float,
        cpus: int,
        sign: int,
        quota: bool,
        now: float,
    ) -> None:
        """An attempt begins (`sign` 1) or ends (-1). Preemptible ones are outside the `quota`."""
        self.unsaved = True
        for account in (account_of(project), account_of(project, user)) if project else (user,):
            self.usage[account] = self._usage_at(account, now)
            self._attempts[account] += sign
            self._rate[account] = self._rate.get(account, 0.0) + sign * (gpus + cpus * _CPU_WEIGHT)
            if not self._attempts[account]:  # so that rounding errors do not add up
                del self._attempts[account], self._rate[account]
        if quota and gpus:
            for account in (user, account_of(project)) if project else (user,):
                self._quota_attempts[account] += sign
                self._quota_gpus[account] = self.gpus_held(account) + sign * gpus
                if not self._quota_attempts[account]:
                    del self._quota_attempts[account], self._quota_gpus[account]

    def note_run(self, seconds: float) -> None:
        self._typical_run += (min(seconds, _LONGEST_LOOK_AHEAD) - self._typical_run) / 8

    def gpus_held(self, account: str) -> float:
        """By the ordinary jobs of a project, or of a user in all projects."""
        return self._quota_gpus.get(account, 0.0)

    def score(self, account: str, now: float) -> float:
        """The one with the least goes first.

        What they hold counts as if a typical job's time had passed. Otherwise whoever is a
        second behind would take every GPU that is free.
        """
        return self._amount(account, now) + self._rate.get(account, 0.0) * self._typical_run

    def standing(self, demand: Demand, policy: Policy, now: float) -> tuple[float, float]:
        """The score of its project, by weight, and then of its user within that."""
        if (project := demand.project) is None:
            return self.score(demand.user, now), 0.0
        among_projects = self.score(account_of(project), now) / policy.project(project).weight
        return among_projects, self.score(account_of(project, demand.user), now)

    def snapshot(self, now: float) -> dict[str, Usage] | None:
        """What to store, or None if the stored one is still right."""
        if not (self.unsaved or self._rate):
            return None
        self.unsaved = False
        self.usage = {account: self._usage_at(account, now) for account in self.usage}
        return self.usage

    def _usage_at(self, account: str, now: float) -> Usage:
        return Usage(self._amount(account, now), now - self.skew)

    def _amount(self, account: str, now: float) -> float:
        usage = self.usage.get(account)
        if usage is None:
            return 0.0
        faded = -math.expm1(-_DECAY * max(0.0, now - self.skew - usage.at))
        return usage.amount * (1 - faded) + self._rate.get(account, 0.0) * faded / _DECAY
