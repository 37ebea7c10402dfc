"""Why a job waits, in words made from the filters' own rejections."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler import allowances, claims
from taskq_broker.scheduler.allowance_wording import why_at_quota, why_over_budget, why_stranded
from taskq_broker.scheduler.passing import Passing
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.reasons import booking_wording
from taskq_broker.scheduler.reasons.blockers import Holdup, holding_room, making_room
from taskq_broker.scheduler.reasons.refusing import (
    beyond_nodes,
    describe_amount,
    describe_need,
    impossibility,
    mismatch,
)
from taskq_broker.scheduler.relaying import (
    named_relays,
    names_machines,
    obstacle,
)
from taskq_broker.scheduler.reservation import NEVER, Reservation
from taskq_broker.scheduler.room import booked
from taskq_broker.scheduler.room.capacity import Capacity
from taskq_broker.scheduler.room.filtering import (
    Lack,
    Rejection,
    shortage,
    suits,
    unavailability,
)
from taskq_broker.scheduler.serving import idled_by, unusable_service
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.messages.reasons import WaitReason
from taskq_protocol.values.units import format_duration

_NODES_COMPARED = 16


class Explanation(NamedTuple):
    reason: WaitReason
    message: str
    expected_start: float | None = None
    in_the_way: Sequence[Job] = ()
    kept_for: QueueEntry | None = None  # the job that room is kept for, which may be this one
    awaits_quota: str | None = None  # of this account, whose own jobs are then in its way


class Explainer:
    """Good for one answer. Jobs that wait alike are explained once."""

    def __init__(self, scheduler: Scheduler, holdup: Holdup | None) -> None:
        self._scheduler, self._holdup = scheduler, holdup
        self._singled_out = scheduler.plan.singled_out
        self._in_order = sorted(self._singled_out)
        self._known: dict[object, Explanation] = {}

    def of(self, entry: QueueEntry, demand: Demand) -> Explanation:
        key = demand, entry.tier, bisect_left(self._in_order, entry), entry in self._singled_out
        if key not in self._known:
            self._known[key] = _explain(self._scheduler, entry, demand, self._holdup)
        return self._known[key]


def _explain(
    scheduler: Scheduler, entry: QueueEntry, demand: Demand, holdup: Holdup | None
) -> Explanation:
    """Why the last pass left this job waiting."""
    if demand.needs and (lack := unusable_service(scheduler.cluster, demand)):
        return Explanation(WaitReason.DEPENDENCY, lack)
    if stuck := scheduler.plan.withheld.get(demand.service or 0):
        message = f"it would hold room that job {stuck} needs, and a service waits for that job"
        return Explanation(WaitReason.RESOURCES, message)
    relays = named_relays(scheduler.cluster, demand)
    if not relays:
        return _explain_nodes(scheduler, entry, demand, holdup)
    found = [Explanation(*why) for relay in relays if (why := obstacle(demand, relay))]
    if names_machines(scheduler.cluster, demand) and not beyond_nodes(scheduler, demand):
        found.insert(0, _explain_nodes(scheduler, entry, demand, holdup))
    found = found or [Explanation(WaitReason.RELAY, f"about to go to {relays[0].shown_name}")]
    return found[0]._replace(message="; ".join(each.message for each in found))


def _explain_nodes(
    scheduler: Scheduler, entry: QueueEntry, demand: Demand, holdup: Holdup | None
) -> Explanation:
    plan, now = scheduler.plan, scheduler.cluster.now.wall
    if nodes := plan.preempting.get(entry):
        message = f"waits for preemptible jobs to leave {', '.join(nodes)}"
        return Explanation(WaitReason.RESOURCES, message, in_the_way=making_room(scheduler, entry))
    if limited := _explain_allowance(scheduler, entry, demand):
        return limited

    nodes_up = _closest_nodes(scheduler, demand)
    roomy = [
        node for node in nodes_up if not shortage(demand, node.name, _free(scheduler, demand, node))
    ]
    if len(roomy) >= demand.nodes:
        kept = (
            n
            for n in roomy
            if shortage(demand, n.name, plan.free_capacity(scheduler.fleet, entry, demand, n, now))
        )
        if node := next(kept, None):
            return _explain_kept_room(scheduler, node, holdup)
        return Explanation(WaitReason.LIMIT, "waits behind a job that is ahead of it for its quota")
    if scheduler.cluster.bookings.nodes:
        if barred := booking_wording.kept_out(scheduler.fleet, demand, nodes_up, now):
            why = Explanation(WaitReason.BOOKING, barred)
            if plan.reservation and plan.reservation.entry == entry:
                why = _explain_reserved(scheduler, plan.reservation, barred)
            return why._replace(reason=WaitReason.BOOKING)
        nodes_up = booking_wording.not_shut(scheduler.fleet, demand, nodes_up, now)
    if len(nodes_up) < demand.nodes:
        if refusal := impossibility(scheduler, demand):
            return Explanation(WaitReason.RESOURCES, f"waits for a node: {refusal.message}")
        down = (n for n in scheduler.cluster.nodes.values() if unavailability(n))
        nodes_up = [*roomy, next(node for node in down if not mismatch(scheduler, demand, node))]

    short = _closest_first(scheduler, demand, [n for n in nodes_up if n not in roomy])
    message = _describe_shortage(scheduler, demand, *short[0])
    if demand.beside:
        message += "; its service listens only on that node's loopback"
    if demand.nodes > 1:
        message = f"needs {demand.nodes} nodes at once, and {len(roomy)} could start it: {message}"
    if plan.reservation and plan.reservation.entry == entry:
        return _explain_reserved(scheduler, plan.reservation, message)
    jobs = holding_room(demand, (node for _, node in short), demand.nodes - len(roomy), now)
    return Explanation(WaitReason.RESOURCES, message, in_the_way=jobs)


def _free(scheduler: Scheduler, demand: Demand, node: Node) -> Capacity:
    now = scheduler.cluster.now.wall
    return booked.unbooked(demand, node, scheduler.fleet.free_capacity(node), now)


def _explain_reserved(scheduler: Scheduler, reservation: Reservation, message: str) -> Explanation:
    message += f"; it is next, and room is kept for it on {', '.join(reservation.nodes)}"
    passed = any(each.passers.intersection(each.in_the_way) for each in reservation.nodes.values())
    if passed and reservation.turn is not None:
        lets = "lets" if Passing(scheduler, reservation).is_patient else "has let"
        message += f"; it {lets} shorter jobs go first"
    start = reservation.start_by if reservation.start_by < NEVER else None
    if start is not None:
        wait = format_duration(max(1.0, start - scheduler.cluster.now.wall))
        message += f"; expected to start within {wait}"
    return Explanation(WaitReason.RESOURCES, message, start, kept_for=reservation.entry)


def _closest_nodes(scheduler: Scheduler, demand: Demand) -> list[Node]:
    """Of those that are up and suit the demand: in a large cluster, the ones with most room."""
    fleet, special = scheduler.fleet, {*demand.named_nodes, *scheduler.plan.touched_nodes}
    groups = dict.fromkeys([*fleet.with_room(demand), *fleet.emptiest_first()])
    nodes = fleet.sample(demand.nodes, special, groups)
    suited = (node for node in nodes if not mismatch(scheduler, demand, node))
    return list(islice(suited, len(special) + _NODES_COMPARED * demand.nodes))


def _explain_allowance(
    scheduler: Scheduler, entry: QueueEntry, demand: Demand
) -> Explanation | None:
    if why := why_stranded(scheduler, demand):
        if not named_relays(scheduler.cluster, demand):
            why += "; it waits for the limit to be raised, or for `taskq update`"
        return Explanation(WaitReason.LIMIT, why)
    if demand.service and demand.gpus and (user := idled_by(scheduler, demand.service)):
        why = why_stranded(scheduler, user.demand) or why_over_budget(scheduler, user.demand)
        return Explanation(WaitReason.LIMIT, f"its user, job {user.number}, cannot start: {why}")
    if allowances.lacks_budget(scheduler, entry, demand):
        return Explanation(WaitReason.LIMIT, why_over_budget(scheduler, demand))
    if ahead := claims.saved_for(scheduler, entry, demand):
        rest = f"what is left of the guarantee of project {demand.project}"
        return Explanation(WaitReason.LIMIT, f"{rest} is kept for job {ahead.id}, which is ahead")
    if quota := allowances.quota_met(scheduler, entry, demand):
        message = why_at_quota(scheduler, entry, demand, quota)
        return Explanation(WaitReason.LIMIT, message, awaits_quota=quota.account)
    return None


def _explain_kept_room(scheduler: Scheduler, node: Node, holdup: Holdup | None) -> Explanation:
    plan = scheduler.plan
    if node.name not in plan.promised and (owed := plan.owed.get(node.name)):
        ahead, left = owed.entry, NEVER
    elif plan.reservation and node.name not in plan.promised:
        ahead, left = plan.reservation.entry, _gap(scheduler, holdup) if holdup else NEVER
    else:
        ahead, left = next(t for t, nodes in plan.preempting.items() if node.name in nodes), NEVER
    message = f"the room on {node.name} is kept for job {ahead.id}, which is ahead in the queue"
    submission = scheduler.cluster.submissions.get(ahead.number)
    theirs = submission and submission.demand_of(submission.jobs[ahead.task])
    if theirs and ahead not in plan.preempting and allowances.is_guaranteed(scheduler, theirs):
        message += f", within the guarantee of project {theirs.project}"
    elif 0 < left < NEVER:
        message += f"; a job whose --time and grace are under {format_duration(left)} could use it"
    return Explanation(WaitReason.PRIORITY, message, kept_for=ahead)


def _gap(scheduler: Scheduler, holdup: Holdup) -> float:
    sure = holdup.reservation.turn_by - scheduler.cluster.now.wall
    return max(sure if sure < NEVER else 0, holdup.passing.longest_time_limit)


def _closest_first(
    scheduler: Scheduler, demand: Demand, nodes: list[Node]
) -> list[tuple[Rejection, Node]]:
    rejections = (
        (unavailability(node) or shortage(demand, node.name, _free(scheduler, demand, node)))
        for node in nodes
    )
    pairs = (
        (rejection, node) for rejection, node in zip(rejections, nodes, strict=True) if rejection
    )
    return sorted(pairs, key=lambda pair: pair[0], reverse=True)


def _describe_shortage(
    scheduler: Scheduler, demand: Demand, rejection: Rejection, node: Node
) -> str:
    match rejection.lack:
        case Lack.UNREACHABLE:
            return f"{node.name} is unreachable"
        case Lack.DRAINED:
            return f"{node.name} is {node.record.drained}"
        case Lack.OUT_OF_ORDER:
            return f"{node.name} takes no jobs: {node.report.problem}"
    free = "with that much free" if demand.shares and rejection.lack is Lack.GPUS else "free"
    need, has = describe_need(demand, rejection), describe_amount(rejection)
    message = f"needs {need}; {node.name} has {has} {free}"
    if rejection.lack is Lack.GPUS and (obstacles := _obstacles(scheduler, demand, node)):
        message += f" ({obstacles})"
    return message


def _obstacles(scheduler: Scheduler, demand: Demand, node: Node) -> str:
    """What keeps GPUs from the queue, besides its own jobs."""
    indices: dict[str, list[str]] = {}
    for gpu, device in zip(
        node.report.gpus, scheduler.fleet.total_capacity(node).gpus, strict=True
    ):
        if not suits(demand, node.name, device):
            continue
        if not node.offers(gpu):
            why = node.withholds(gpu) or gpu.message or gpu.state
            indices.setdefault(why, []).append(gpu.label)
        elif booking := booking_wording.obstacle(
            demand, node, gpu.index, scheduler.cluster.now.wall
        ):
            indices.setdefault(booking, []).append(gpu.label)
        elif demand.shares and gpu.exclusive and gpu.uuid in node.gpus_held:
            indices.setdefault("in exclusive mode, and taken", []).append(gpu.label)
    return "; ".join(
        f"GPU {each[0]} is {why}" if len(each) == 1 else f"GPUs {','.join(each)} are {why}"
        for why, each in indices.items()
    )
