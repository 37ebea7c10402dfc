"""Keeping a project's small jobs from starving its large one by means of their guarantee.

Whenever one of them ends, what is left of the guarantee covers the next, and never the large one.
They pass it until the jobs that it found running have made way. Then the rest is saved for it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Attempt
from taskq_broker.model.policy import GPU_ROUNDING, account_of
from taskq_broker.scheduler import allowances
from taskq_broker.scheduler.plan import Claim
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.state import Scheduler

_CouldRun = Callable[[QueueEntry, Demand], bool]


def renew(scheduler: Scheduler, could_run: _CouldRun) -> None:
    """At the start of a pass."""
    plan, waiting = scheduler.plan, defaultdict[str, list[Demand]](list)
    if not (plan.claims or any(allowances.guaranteed_demands(scheduler))):
        return
    for demand in scheduler.backlog.queues if scheduler.policy.has_guarantees else ():
        if demand.project and demand.gpus and not demand.preemptible:
            waiting[demand.project].append(demand)
    earlier, plan.claims = plan.claims, {}
    for project, demands in waiting.items():
        claim = earlier.get(project)
        if not (claim and _waits(scheduler, claim) and _may_claim(scheduler, claim.demand)):
            claim = _new_claim(scheduler, project, demands, could_run)
        if claim and not _is_its_turn(scheduler, project, claim):
            plan.claims[project] = claim
        elif claim and _could_start(scheduler, claim.entry, claim.demand, could_run):
            plan.claims[project] = plan.saving[project] = claim


def saved_for(scheduler: Scheduler, entry: QueueEntry, demand: Demand) -> QueueEntry | None:
    """The job whose part of the guarantee this one would take."""
    plan, project = scheduler.plan, demand.project
    if not (project and demand.gpus and (claim := plan.saving.get(project))):
        return None
    if demand.preemptible or demand.keeps or claim.entry in plan.preempting:
        return None
    is_ahead = demand.user == claim.demand.user and entry <= claim.entry
    if is_ahead or entry.tier < claim.entry.tier or not _waits(scheduler, claim):
        return None
    left, gpus = allowances.guarantee_left(scheduler, project), scheduler.fleet.most_gpus
    return claim.entry if 2 * GPU_ROUNDING < left < gpus(claim.demand) + gpus(demand) else None


def has_lapsed(scheduler: Scheduler) -> bool:
    """Whether something is saved for a job that has left the queue."""
    return not all(_waits(scheduler, claim) for claim in scheduler.plan.saving.values())


def _new_claim(
    scheduler: Scheduler, project: str, demands: list[Demand], could_run: _CouldRun
) -> Claim | None:
    """For the project's first job, if the guarantee covers a later one and not that."""
    queues, now = scheduler.backlog.queues, scheduler.cluster.now.wall
    covered = {demand for demand in demands if allowances.is_guaranteed(scheduler, demand)}
    if not 0 < len(covered) < len(demands):
        return None

    def place(demand: Demand) -> tuple[int, float, str, QueueEntry]:
        score = scheduler.fair_share.score(account_of(project, demand.user), now)
        return queues[demand][0].tier, score, demand.user, queues[demand][0]

    for demand in sorted(demands, key=place):
        if demand in covered:
            return None
        entry = queues[demand][0]
        if _may_claim(scheduler, demand) and _could_start(scheduler, entry, demand, could_run):
            elders = frozenset(attempt.key for _, attempt in _running(scheduler, project))
            return Claim(entry, demand, elders)
    return None


def _waits(scheduler: Scheduler, claim: Claim) -> bool:
    return claim.entry in scheduler.backlog.queues.get(claim.demand, ())


def _may_claim(scheduler: Scheduler, demand: Demand) -> bool:
    """Services and their users wait for one another too, which `deadlocks` alone can weigh."""
    is_within = scheduler.fleet.most_gpus(demand) <= scheduler.policy.project(demand.project).gpus
    return is_within and demand.service is None and not demand.keeps


def _could_start(
    scheduler: Scheduler, entry: QueueEntry, demand: Demand, could_run: _CouldRun
) -> bool:
    if allowances.quota_exceeded(scheduler, demand):
        return False
    return not allowances.lacks_budget(scheduler, entry, demand) and could_run(entry, demand)


def _is_its_turn(scheduler: Scheduler, project: str, claim: Claim) -> bool:
    """Whether it would be within the guarantee and its owner's quota, had no job passed it."""
    passed, user = defaultdict[str, float](float), claim.demand.user
    for owner, attempt in _running(scheduler, project):
        if attempt.key not in claim.elders:
            passed[owner] += attempt.gpus
    gpus, quota = scheduler.fleet.most_gpus(claim.demand), scheduler.policy.user_quota(user)
    held = scheduler.fair_share.gpus_held(user) - passed[user]
    if quota and not quota.allows(held + gpus):
        return False
    return gpus <= allowances.guarantee_left(scheduler, project) + sum(passed.values())


def _running(scheduler: Scheduler, project: str) -> Iterator[tuple[str, Attempt]]:
    """The ordinary attempts that end by themselves, with their owners."""
    for job, attempt in scheduler.budgets.running(project):
        submission = scheduler.cluster.submissions[job.number]
        if not (attempt.preemptible or submission.spec.service):
            yield submission.user, attempt
