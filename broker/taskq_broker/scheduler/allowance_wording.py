"""Why a quota or a budget keeps a job waiting, or would for ever."""

import time

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.policy import Quota
from taskq_broker.scheduler import allowances
from taskq_broker.scheduler.budgets import LEAST_RUN, covers
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.errors import Refused
from taskq_protocol.values.units import format_duration, format_hours, rough_duration


def never_allowed(scheduler: Scheduler, demand: Demand) -> Refused | None:
    """Why the job could not start even if nothing else ran, in any month."""
    gpus = round(scheduler.fleet.most_gpus(demand), 2)
    if allowances.exceeds_any_budget(scheduler, demand):
        budget = allowances.budget_of(scheduler, demand) or 0.0
        rule = _budget_rule(demand, budget)
        if not (budget and (cost := allowances.cost_of(scheduler, demand))):
            return Refused(rule, "use another --project, or ask an administrator")
        limit = format_duration(demand.time_limit or 0)
        return Refused(
            f"{rule}, and the job may use {_hours(cost)} in its time limit of {limit}",
            "ask for fewer GPUs, or give a shorter --time",
        )
    if quota := allowances.quota_exceeded(scheduler, demand):
        return Refused(
            f"{quota.rule}, and the job needs {gpus:g}",
            f"{'ask for fewer, or ' * bool(quota.most)}use --preemptible",
        )
    return None


def why_stranded(scheduler: Scheduler, demand: Demand) -> str | None:
    """As `never_allowed`, with its services, and for limits that have since been lowered."""
    cluster = scheduler.cluster
    if alone := allowances.quota_exceeded(scheduler, demand):
        gpus = round(scheduler.fleet.most_gpus(demand), 2)
        return f"{alone.rule}, and the job alone needs {gpus:g}"
    if refusal := never_allowed(scheduler, demand):
        return refusal.message
    services = filter(None, map(cluster.services.job, cluster.services.with_theirs(demand.needs)))
    party = [(job, cluster.submissions[job.number].demand_of(job)) for job in services]
    rule = party and _rule_broken_with(scheduler, demand, party)
    return f"{rule}, and the job needs more with its services" if rule else None


def _rule_broken_with(
    scheduler: Scheduler, demand: Demand, services: list[tuple[Job, Demand]]
) -> str | None:
    demands = [*(its for _, its in services), demand]
    if quota := scheduler.deadlocks.together().quota_exceeded(demands):
        return quota.rule
    if (budget := allowances.budget_of(scheduler, demand)) is None:
        return None
    theirs = sum(
        scheduler.fleet.most_gpus(its) * (job.time_limit or LEAST_RUN)
        for job, its in services
        if its.project == demand.project and not job.attempt
    )
    is_covered = covers(budget - theirs, allowances.cost_of(scheduler, demand))
    return None if is_covered else _budget_rule(demand, budget)


def _budget_rule(demand: Demand, budget: float) -> str:
    return f"project {demand.project} has {gpu_hours(budget)} a month (gpu_hours)"


def why_at_quota(scheduler: Scheduler, entry: QueueEntry, demand: Demand, quota: Quota) -> str:
    plan, held = scheduler.plan, scheduler.fair_share.gpus_held(quota.account)
    who = f"{quota.holder} " * (not quota.rule.startswith(f"{quota.holder} may"))
    message = f"{quota.rule}, and {who}holds {round(held, 2):g}"
    ahead, reserved = plan.at_quota.get(quota.account, entry), plan.reservation
    is_first = ahead == entry if quota.is_a_projects else ahead >= entry
    if is_first and reserved and quota.covers(reserved.demand.user, reserved.demand.project):
        ahead = reserved.entry
    if ahead != entry and quota.allows(held + scheduler.fleet.most_gpus(demand)):
        message += f"; job {ahead.id} is ahead of it for the rest"
    return message


def why_over_budget(scheduler: Scheduler, demand: Demand) -> str:
    assert demand.project is not None
    budget = allowances.budget_of(scheduler, demand) or 0.0
    balance, cost = scheduler.budgets.balance(demand.project), allowances.cost_of(scheduler, demand)
    parts = [
        f"project {demand.project} has used {_hours(balance.used)} "
        f"of this month's budget of {gpu_hours(budget)} (gpu_hours)"
    ]
    if balance.used < budget:
        parts += [f"its running jobs may use {_hours(balance.committed)}"] * (balance.committed > 0)
        if covers(balance.left_of(budget), cost):
            parts.append("the rest is kept for a job that is ahead")
        elif cost:
            parts.append(f"this job's time limit takes {_hours(cost)}")
    end = scheduler.budgets.month.end
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(end))
    wait = rough_duration(max(1.0, end - scheduler.cluster.now.wall))
    return f"{'; '.join(parts)}; the budget renews on {when}, in {wait}"


def gpu_hours(seconds: float) -> str:
    return f"{_hours(seconds)} GPU-hour{'s' * (_hours(seconds) != '1')}"


def _hours(seconds: float) -> str:
    return format_hours(seconds / 3600)
