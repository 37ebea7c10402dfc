"""Giving running jobs more time, which their projects' budgets must cover."""

from collections import defaultdict

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.jobs import Job
from taskq_broker.scheduler.allowance_wording import gpu_hours
from taskq_broker.scheduler.budgets import covers
from taskq_protocol.errors import Refused


class Extensions:
    """Good for one request, whose jobs add up."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._asked: defaultdict[str, float] = defaultdict(float)
        cluster.scheduler.budgets.forget_balances()

    def check(self, job: Job, time_limit: float | None) -> None:
        scheduler, project = self._cluster.scheduler, self._cluster.spec_of(job).project
        if not (project and job.attempt and job.time_limit and time_limit):
            return
        more = job.attempt.gpus * (time_limit - job.time_limit)
        if more <= 0 or (budget := scheduler.policy.budget(project)) is None:
            return
        self._asked[project] += more
        left = scheduler.budgets.balance(project).left_of(budget)
        if not covers(left, self._asked[project]):
            raise Refused(
                f"that takes {gpu_hours(self._asked[project])} more, and project {project} has "
                f"{gpu_hours(max(0.0, left))} left this month (gpu_hours)",
                "see `taskq quota`; an administrator can add --force",
            )
