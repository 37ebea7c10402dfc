"""Whether a job is within its quotas, its project's budget, and its project's guarantee."""

from collections.abc import Callable, Iterable, Iterator

from taskq_broker.model.demand import Demand
from taskq_broker.model.policy import GPU_ROUNDING, Quota, account_of
from taskq_broker.scheduler.budgets import covers
from taskq_broker.scheduler.queue.fair_share import FairShare
from taskq_broker.scheduler.queue.families import Family
from taskq_broker.scheduler.queue.ordering import Line, ProjectLine, QueueEntry, Queues
from taskq_broker.scheduler.room.filtering import suits
from taskq_broker.scheduler.state import Scheduler


def quota_met(scheduler: Scheduler, entry: QueueEntry, demand: Demand) -> Quota | None:
    """The one for which its GPUs are too many, or would keep back a job that is ahead."""
    plan, fleet = scheduler.plan, scheduler.fleet
    if not (quotas := scheduler.policy.quotas(demand)) or not (gpus := fleet.most_gpus(demand)):
        return None
    # Those ahead of a job that keeps a service may be waiting for the service's GPUs.
    reserved = None if demand.keeps else plan.reservation
    is_reserved = reserved is not None and reserved.entry == entry
    for quota in quotas:
        first = None if demand.keeps or is_reserved else plan.at_quota.get(quota.account)
        # Entries order only one user's jobs. A project's meet its quota in the order of the line.
        if first and (first != entry if quota.is_a_projects else first < entry):
            return quota
        held = scheduler.fair_share.gpus_held(quota.account)
        held += plan.promised_gpus.get(quota.account, 0.0)
        if reserved and reserved.nodes and not is_reserved:
            kept = reserved.demand
            held += fleet.most_gpus(kept) * quota.covers(kept.user, kept.project)
        if not quota.allows(held + gpus):
            return quota
    return None


def quota_exceeded(
    scheduler: Scheduler, demand: Demand, holding: FairShare | None = None
) -> Quota | None:
    """By the job alone, or with what is held besides."""
    for quota in scheduler.policy.quotas(demand):
        held = holding.gpus_held(quota.account) if holding else 0.0
        if not quota.allows(held + scheduler.fleet.most_gpus(demand)):
            return quota
    return None


def note_quota(
    scheduler: Scheduler,
    entry: QueueEntry,
    demand: Demand,
    could_run: Callable[[QueueEntry, Demand], bool],
) -> None:
    """Later jobs wait behind it, unless it could not run anyway."""
    quota, firsts = quota_met(scheduler, entry, demand), scheduler.plan.at_quota
    is_first = quota and quota.account not in firsts and not quota_exceeded(scheduler, demand)
    if quota and is_first and could_run(entry, demand):
        firsts[quota.account] = entry


def cost_of(scheduler: Scheduler, demand: Demand) -> float | None:
    """The GPU-seconds that its time limit allows."""
    return scheduler.fleet.most_gpus(demand) * demand.time_limit if demand.time_limit else None


def budget_of(scheduler: Scheduler, demand: Demand) -> float | None:
    return scheduler.policy.budget(demand.project) if demand.project and demand.gpus else None


def exceeds_any_budget(scheduler: Scheduler, demand: Demand) -> bool:
    budget = budget_of(scheduler, demand)
    return budget is not None and not covers(budget, cost_of(scheduler, demand))


def is_ruled_out(scheduler: Scheduler, demand: Demand) -> bool:
    """Whatever else runs, and in any month."""
    return bool(quota_exceeded(scheduler, demand)) or exceeds_any_budget(scheduler, demand)


def is_out_of_budget(scheduler: Scheduler, demand: Demand) -> bool:
    """For the rest of the month, however soon the running jobs end."""
    if demand.project is None or (budget := budget_of(scheduler, demand)) is None:
        return False
    left = budget - scheduler.budgets.balance(demand.project).used
    return not covers(left, cost_of(scheduler, demand))


def budget_for(scheduler: Scheduler, entry: QueueEntry, demand: Demand) -> float | None:
    """What the job may count on. Some is set aside for the jobs that room is kept for."""
    if demand.project is None or (budget := budget_of(scheduler, demand)) is None:
        return None
    plan, project = scheduler.plan, demand.project
    left = scheduler.budgets.balance(project).left_of(budget) - plan.promised_time.get(project, 0.0)
    reserved = None if demand.keeps else plan.reservation
    if reserved and reserved.nodes and reserved.entry != entry:
        left -= (cost_of(scheduler, reserved.demand) or 0.0) * (reserved.demand.project == project)
    return left


def lacks_budget(scheduler: Scheduler, entry: QueueEntry, demand: Demand) -> bool:
    left = budget_for(scheduler, entry, demand)
    return left is not None and not covers(left, cost_of(scheduler, demand))


def budget_holds(scheduler: Scheduler, entry: QueueEntry, demand: Demand) -> bool:
    """As `lacks_budget`, and has the job looked at again when time alone may change the answer."""
    if (left := budget_for(scheduler, entry, demand)) is None:
        return False
    is_covered = covers(left, cost_of(scheduler, demand))
    review = covered_until(scheduler, demand, left) if is_covered else scheduler.budgets.month.end
    scheduler.review_at = min(scheduler.review_at, review)
    return not is_covered


def covered_until(scheduler: Scheduler, demand: Demand, left: float) -> float:
    """When the running jobs may have used so much of what is `left` that it no longer suffices."""
    month_end = scheduler.budgets.month.end
    if not (demand.project and (rate := scheduler.budgets.balance(demand.project).gpus)):
        return month_end
    spare = left - (cost_of(scheduler, demand) or 0.0)
    return min(month_end, scheduler.cluster.now.wall + max(2.0, spare / rate))


def promise(scheduler: Scheduler, entry: QueueEntry, demand: Demand) -> None:
    """Room is being cleared for it, so it counts as if it ran."""
    plan, gpus, project = scheduler.plan, scheduler.fleet.most_gpus(demand), demand.project
    for account in (demand.user, account_of(project)) if project else (demand.user,):
        plan.promised_gpus[account] = plan.promised_gpus.get(account, 0.0) + gpus
    if project:
        length = scheduler.budgets.length(scheduler.job(entry))
        plan.promised_time[project] = plan.promised_time.get(project, 0.0) + gpus * length


def guarantee_left(scheduler: Scheduler, project: str, holding: FairShare | None = None) -> float:
    """By what is held and promised now, or else by `holding`. Preemptible jobs use none of it."""
    account = account_of(project)
    held = (holding or scheduler.fair_share).gpus_held(account)
    held += 0.0 if holding else scheduler.plan.promised_gpus.get(account, 0.0)
    return scheduler.policy.project(project).gpus - held + GPU_ROUNDING


def is_guaranteed(scheduler: Scheduler, demand: Demand, holding: FairShare | None = None) -> bool:
    if not (demand.project and demand.gpus) or demand.preemptible:
        return False
    gpus = scheduler.fleet.most_gpus(demand)
    return GPU_ROUNDING < gpus <= guarantee_left(scheduler, demand.project, holding)


def is_bounded(scheduler: Scheduler, family: Family) -> bool:
    """Whether each member counts for as many GPUs as the least, the dearest, or some between.

    More --gpu-mem counts for less where it rules out the smallest GPUs.
    """
    least, dearest = family.least, family.dearest
    if least.gpu_mem == dearest.gpu_mem:
        return True
    return all(suits(least, "", gpu) == suits(dearest, "", gpu) for gpu in scheduler.fleet.gpus)


def may_be_guaranteed(scheduler: Scheduler, family: Family) -> bool:
    """If not, no member is."""
    if not (scheduler.policy.has_guarantees and family.demands[0].project):
        return False
    return is_guaranteed(scheduler, family.least) or not is_bounded(scheduler, family)


def guaranteed_demands(scheduler: Scheduler) -> Iterator[Demand]:
    for family in scheduler.families.all() if scheduler.policy.has_guarantees else ():
        if may_be_guaranteed(scheduler, family):
            yield from (demand for demand in family.demands if is_guaranteed(scheduler, demand))


def line_up(
    scheduler: Scheduler,
    queues: Queues,
    demands: Iterable[Demand],
    now: float,
    holding: FairShare | None = None,
) -> Line | ProjectLine:
    shares, policy, demands = holding or scheduler.fair_share, scheduler.policy, list(demands)
    if not any(demand.project for demand in demands):
        return Line(queues, demands, lambda user: shares.score(user, now))
    return ProjectLine(
        queues,
        demands,
        lambda demand: shares.standing(demand, policy, now),
        lambda demand: is_guaranteed(scheduler, demand, holding),
    )
