"""In a play of the queue: what is left of each project's budget, and when it renews."""

from collections import defaultdict
from math import inf

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.months import Month
from taskq_broker.scheduler.allowance_wording import why_stranded
from taskq_broker.scheduler.allowances import budget_of, cost_of
from taskq_broker.scheduler.budgets import covers
from taskq_broker.scheduler.serving import idled_by
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.values.ids import JobId


class PlayedBudgets:
    """A job is charged as the scheduler would when it starts, and settles up when it ends."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, budgets, now = scheduler, scheduler.budgets, scheduler.cluster.now.wall
        self._holding: set[str] = set()  # projects that have kept a job back this month
        self._left: dict[str, float] = {}
        # The GPUs of each running job, and until when they are paid for.
        self._paid: defaultdict[str, dict[JobId, tuple[float, float]]] = defaultdict(dict)
        for project in scheduler.policy.projects:
            if (budget := scheduler.policy.budget(project)) is not None:
                self._left[project] = budgets.balance(project).left_of(budget)
                for job, attempt in budgets.running(project):
                    until = max(now, (attempt.started_at or now) + budgets.length(job))
                    self._paid[project][job.id] = attempt.gpus, until
        self._month_end = budgets.month.end if self._left else inf
        self._idled = {n: idled_by(scheduler, n) for n in scheduler.cluster.services.unfinished}

    @property
    def renewal(self) -> float:
        """The next that some job waits for."""
        return self._month_end if self._holding else inf

    def holds(self, demand: Demand) -> bool:
        user = self._idled.get(demand.service) if demand.service and demand.gpus else None
        if user and (why_stranded(self._scheduler, user.demand) or self.holds(user.demand)):
            return True
        if demand.project is None or budget_of(self._scheduler, demand) is None:
            return False
        if covers(self._left[demand.project], cost_of(self._scheduler, demand)):
            return False
        self._holding.add(demand.project)
        return True

    def begin(self, job: Job, demand: Demand, now: float) -> None:
        if demand.project in self._left:
            gpus, length = (
                self._scheduler.fleet.most_gpus(demand),
                self._scheduler.budgets.length(job),
            )
            self._left[demand.project] -= gpus * length
            self._paid[demand.project][job.id] = gpus, now + length

    def end(self, job: Job, project: str | None, now: float) -> None:
        if project in self._left and (paid := self._paid[project].pop(job.id, None)):
            gpus, until = paid
            self._left[project] += gpus * (until - now)

    def advance(self, now: float) -> None:
        if now < self._month_end:
            return
        month = Month.at(now)
        self._month_end, self._holding = month.end, set()
        for project in self._left:
            paid = self._paid[project]
            paid |= {id: (gpus, max(until, month.start)) for id, (gpus, until) in paid.items()}
            ahead = sum(gpus * (until - month.start) for gpus, until in paid.values())
            self._left[project] = (self._scheduler.policy.budget(project) or 0.0) - ahead
