"""What a pass must mind for a service or its user, besides room."""

from collections.abc import Callable
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.scheduler.allowance_wording import why_stranded
from taskq_broker.scheduler.allowances import is_out_of_budget
from taskq_broker.scheduler.cluster_view import ClusterView
from taskq_broker.scheduler.room.placing import Spot
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.messages.specs import GpuExclusion
from taskq_protocol.values.ids import parse_id

_PLACES_TRIED = 32
_FIRST_PAUSE, _DOUBLINGS = 10, 8


class LimitedUser(NamedTuple):
    number: int
    demand: Demand


def idled_by(scheduler: Scheduler, service: int) -> LimitedUser | None:
    """Its oldest user, if none can start before a budget renews or a limit is raised."""
    cluster, policy, found = scheduler.cluster, scheduler.policy, []
    if not (policy.has_budgets or policy.has_quotas):
        return None
    for number in sorted(cluster.services.users.get(service, set()) & cluster.submissions.keys()):
        user = cluster.submissions[number]
        if user.spec.service and (theirs := idled_by(scheduler, number)):
            found.append(theirs)
            continue
        if user.placements_held:
            return None
        for demand in user.unfinished_demands():
            if not (is_out_of_budget(scheduler, demand) or why_stranded(scheduler, demand)):
                return None
            found.append(LimitedUser(number, demand))
    return next(iter(found), None)


def unusable_service(cluster: ClusterView, demand: Demand) -> str | None:
    """Its node may be silent, and news of its end takes several rounds to reach many users."""
    for number in demand.needs:
        if not (attempt := cluster.services.serving(number)):
            return f"waits for job {number} to be ready"
        if not (node := cluster.nodes[attempt.placements[0].node]).connected:
            return f"its service, job {number}, is on {node.name}, which is unreachable"
    if demand.beside != cluster.services.confinement(demand.needs):
        return "its service has only just moved"
    return None


def harmless_form(
    scheduler: Scheduler, demand: Demand, place: Callable[[Demand], list[Spot]]
) -> Demand | None:
    """A service's demand, kept off the places where it would leave some job stuck.

    None if it has room only in such places, is not to wait for any, or would serve nobody.
    """
    assert demand.service is not None
    cluster = scheduler.cluster
    if demand.gpus and idled_by(scheduler, demand.service):
        scheduler.review_at = min(scheduler.review_at, scheduler.budgets.month.end)
        return None
    job = cluster.submissions[demand.service].jobs[None]
    # Until that job has ended the service takes only free room, or each would evict the other.
    endangered = _gave_way_to(cluster, job)
    forms = [] if endangered and cluster.now.wall < _stays_away_until(job) else [demand]
    for _ in range(_PLACES_TRIED):
        if forms and (spots := place(form := forms.pop())):
            if not (endangered := scheduler.deadlocks.endangered_by(demand, spots)):
                return form
            forms += (_elsewhere(form, spot) for spot in spots)
    if endangered:
        scheduler.plan.withheld[demand.service] = endangered
    return None if endangered else demand


def _gave_way_to(cluster: ClusterView, service: Job) -> int | None:
    last = service.attempts[-1] if service.attempts else None
    if not (last and last.preempted_for) or last.preemptible:
        return None
    other = cluster.submissions.get(parse_id(last.preempted_for).number)
    return other.number if other and other.tally.unfinished else None


def _stays_away_until(service: Job) -> float:
    """Services that are all still loading could take turns at giving way without end."""
    again = sum(bool(each.preempted_for) for each in service.attempts) - 1
    pause = _FIRST_PAUSE * (2 ** min(again, _DOUBLINGS) - 1)
    return (service.attempts[-1].ended_at or 0.0) + float(pause)


def _elsewhere(demand: Demand, spot: Spot) -> Demand:
    name, gpus = spot.node.name, spot.node.report.gpus
    if not spot.gpus:
        return demand._replace(unfit_nodes=(*demand.unfit_nodes, (name, "")))
    taken = {(gpus[at].model, gpus[at].memory_total_mib) for at in spot.gpus}
    alike = (
        GpuExclusion(it.index, name) for it in gpus if (it.model, it.memory_total_mib) in taken
    )
    return demand._replace(exclude_gpus=(*demand.exclude_gpus, *alike))
