"""One scheduling pass. It costs by distinct demands and node states, not by their numbers."""

import heapq
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import islice

from taskq_broker.core import attempts
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.backlog import Ticket
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.filtering import objection, shortage
from taskq_broker.scheduler.ordering import Line
from taskq_broker.scheduler.placing import Spot, choose, estimator
from taskq_broker.scheduler.preemption import find_victims
from taskq_broker.scheduler.relaying import relay_with_room
from taskq_broker.scheduler.reservation import Reservation, could_hold
from taskq_protocol.attempts import Allocation

# In a large cluster, only the most promising nodes get a close look.
_NODES_WEIGHED = 16


class _Result(Enum):
    STARTED = auto()
    PREEMPTING = auto()
    NO_ROOM = auto()
    AT_QUOTA = auto()


def schedule(cluster: Cluster) -> None:
    cluster.settle()
    if cluster.needs_pass:
        _Pass(cluster).run()
        cluster.needs_pass = False


class _Pass:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._plan, self._fleet = cluster, cluster.plan, cluster.fleet
        self._backlog, self._now = cluster.backlog, cluster.now.wall
        # Their victims may be gone, and the GPUs yet to settle.
        self._were_preempting = dict(cluster.plan.preempting)
        self._lasting: dict[str, list[Allocation]] = {}  # the promises that are not backfill

    def run(self) -> None:
        plan, queues = self._plan, self._backlog.queues
        changed = self._cluster.refresh_fleet()
        if reservation := plan.reservation:
            changed |= self._follow_changes(reservation)
            if not self._still_first(reservation):
                plan.reservation, changed = None, True
        if changed or plan.preempting or plan.at_quota:
            plan.start_over()
            self._serve_reservation()
            self._resume_preempting(self._were_preempting)
        untried = queues.take_changed() if plan.blocked else queues.take_all()
        demands = [demand for demand in untried if demand not in plan.blocked]
        self._serve([demand for demand in demands if not demand.preemptible])
        self._serve([demand for demand in demands if demand.preemptible])

    def _follow_changes(self, reservation: Reservation) -> bool:
        """A job keeps its reservation when it is given a better place, or a new time limit."""
        ticket = reservation.ticket
        if ticket in self._backlog.queues.get(reservation.demand, ()):
            return False
        if submission := self._cluster.submissions.get(ticket.number):
            job = submission.jobs[ticket.task]
            if Ticket.of(job) <= ticket:
                reservation.ticket, reservation.demand = Ticket.of(job), Demand.of(submission, job)
        return True

    def _still_first(self, reservation: Reservation) -> bool:
        """Fair share cannot take a reservation away.

        A job that its owner or an administrator has since put ahead can, if that needs the room.
        """
        queues, owner = self._backlog.queues, reservation.demand.user
        if reservation.ticket not in queues.get(reservation.demand, ()):
            return False
        behind = min(reservation.behind, reservation.ticket)
        tier = min(reservation.tier, reservation.ticket.tier)
        if queues.foremost(owner) >= behind and queues.foremost_tier >= tier:
            return True
        return not any(
            self._is_kept_back(queue[0], demand)
            for demand, queue in queues.items()
            if queue[0].tier < tier or (demand.user == owner and queue[0] < behind)
        )

    def _is_kept_back(self, ticket: Ticket, demand: Demand) -> bool:
        """Whether the job cannot start now, and waits for nothing but our own jobs."""
        held = self._cluster.shares.gpus_held(demand.user)
        at_quota = self._plan.over_quota(self._fleet, ticket, demand, held)
        if demand.preemptible or (not at_quota and self._place(ticket, demand)):
            return False
        return self._could_reserve(ticket, demand)

    def _could_reserve(self, ticket: Ticket, demand: Demand) -> bool:
        return self._renew(Reservation(ticket, demand, ticket, ticket.tier))

    def _serve_reservation(self) -> None:
        if (reservation := self._plan.reservation) is None:
            return
        self._plan.reservation = None  # it does not bind those that were ahead of it
        self._resume_preempting(reservation.after)
        self._plan.reservation, reservation.after = reservation, [*self._plan.preempting]
        result = self._try(reservation.ticket, reservation.demand)
        if result is _Result.PREEMPTING:
            reservation.holds = {}  # the room is promised to it instead
        elif result is not _Result.NO_ROOM or not self._renew(reservation):
            self._plan.reservation = None

    def _resume_preempting(self, tickets: Iterable[Ticket]) -> None:
        """Room that is being cleared for a job stays its own, whoever has come first since."""
        for ticket in tickets:
            submission = self._cluster.submissions.get(ticket.number)
            if submission and ticket not in self._plan.preempting:
                demand = Demand.of(submission, submission.jobs[ticket.task])
                if ticket in self._backlog.queues.get(demand, ()):
                    self._try(ticket, demand)

    def _serve(self, demands: list[Demand]) -> None:
        plan, queues, shares = self._plan, self._backlog.queues, self._cluster.shares
        line = Line(queues, demands, lambda user: shares.score(user, self._now))
        for ticket, demand, position in line:
            result = _Result.PREEMPTING if ticket in plan.preempting else self._try(ticket, demand)
            if result is _Result.STARTED:
                line.offer_again(demand, position)
            elif result is _Result.PREEMPTING:
                line.offer_again(demand, position + 1)
            elif len(queues) == 1 and plan.streak.covers(demand):
                self._send_ahead(demand)
            else:
                plan.blocked.add(demand)
                if result is _Result.AT_QUOTA:
                    self._note_quota(ticket, demand)
                elif plan.reservation is None and not demand.preemptible:
                    self._reserve(ticket, demand)

    def _try(self, ticket: Ticket, demand: Demand) -> _Result:
        """A relay with room takes the job, unless a node that comes before it in --on has room."""
        relay = relay_with_room(self._cluster, demand) if demand.on else None
        if relay is None:
            return self._try_nodes(ticket, demand, may_preempt=True)
        before = demand.on[: demand.on.index(relay.shown_name)]
        narrowed = demand._replace(on=before)
        if not before or self._try_nodes(ticket, narrowed, may_preempt=False) != _Result.STARTED:
            job = self._cluster.submissions[ticket.number].jobs[ticket.task]
            attempts.dispatch_to_relay(self._cluster, job, demand, relay)
            self._cluster.refresh_fleet()
        return _Result.STARTED

    def _try_nodes(self, ticket: Ticket, demand: Demand, *, may_preempt: bool) -> _Result:
        plan, held = self._plan, self._cluster.shares.gpus_held(demand.user)
        if plan.over_quota(self._fleet, ticket, demand, held):
            return _Result.AT_QUOTA
        spots, victims = self._place(ticket, demand), None
        hosts, earlier = self._cluster.hosting_preemptible, self._were_preempting.get(ticket, ())
        if may_preempt and not spots and not demand.preemptible and (hosts or earlier):
            clearings = find_victims(
                demand,
                self._fleet.sample(demand.nodes, self._special(demand, *hosts, *earlier)),
                plan.promised,
                lambda node, room: plan.allowed(
                    ticket, demand, node, room, node.cleared_by(self._now)
                ),
            )
            spots = [each.spot for each in clearings or ()]
            victims = [spot.node.tenants[key] for spot, keys in clearings or () for key in keys]
        if not spots:
            return _Result.NO_ROOM

        job = self._cluster.submissions[ticket.number].jobs[ticket.task]
        if victims is None:
            attempts.dispatch(self._cluster, job, demand, spots)
            self._cluster.refresh_fleet()
        else:
            for victim in victims:
                attempts.preempt(self._cluster, victim, job)
            self._promise(ticket, demand, spots)
        self._keep_reservation_true(ticket, spots)
        return _Result.STARTED if victims is None else _Result.PREEMPTING

    def _send_ahead(self, demand: Demand) -> None:
        """With no rival in the queue there is nothing to reserve against."""
        cluster, queues = self._cluster, self._backlog.queues
        self._plan.reservation = None
        for node in self._plan.streak.openings(demand, self._fleet.available):
            if demand in queues and not objection(demand, node):
                ticket = queues[demand][0]
                job = cluster.submissions[ticket.number].jobs[ticket.task]
                attempts.dispatch(cluster, job, demand, [Spot(node, [])])
        cluster.refresh_fleet()

    def _place(self, ticket: Ticket, demand: Demand) -> list[Spot]:
        groups = self._fleet.with_room(demand)
        if len(groups) > _NODES_WEIGHED:
            estimate = estimator(self._cluster.packer, demand)
            groups = sorted(groups, key=lambda group: estimate(group.pools))
        special = self._special(demand)
        fitting = []
        for node in self._fleet.sample(demand.nodes, special, groups):
            room = self._plan.room(self._fleet, ticket, demand, node, self._now)
            if not shortage(demand, node.name, room) and not objection(demand, node):
                fitting.append((node, room))
            if len(fitting) >= len(special) + _NODES_WEIGHED * demand.nodes:
                break
        return choose(self._cluster.packer, demand, fitting) if len(fitting) >= demand.nodes else []

    def _special(self, demand: Demand, *also: str) -> set[str]:
        """The nodes that differ, for this demand, from others in the same state."""
        return {*demand.named_nodes, *self._plan.touched_nodes, *also}

    def _promise(self, ticket: Ticket, demand: Demand, spots: list[Spot]) -> None:
        plan, gpus = self._plan, self._fleet.most_gpus(demand)
        plan.preempting[ticket] = [spot.node.name for spot in spots]
        plan.promised_gpus[demand.user] = plan.promised_gpus.get(demand.user, 0.0) + gpus
        reserved = plan.reservation
        for spot in spots:
            node, allocation = spot.node, spot.allocation(demand)
            plan.promised.setdefault(node.name, []).append(allocation)
            if not (reserved and reserved.outlasts(demand, node, node.cleared_by(self._now))):
                self._lasting.setdefault(node.name, []).append(allocation)

    def _note_quota(self, ticket: Ticket, demand: Demand) -> None:
        """The user's later jobs wait behind it, unless it could not run anyway."""
        plan, need = self._plan, self._fleet.most_gpus(demand)
        possible = demand.user not in plan.at_quota and need <= (plan.quota or 0)
        if possible and self._could_reserve(ticket, demand):
            plan.at_quota[demand.user] = ticket

    def _reserve(self, ticket: Ticket, demand: Demand) -> None:
        queues = self._backlog.queues
        reservation = Reservation(
            ticket,
            demand,
            queues.foremost(demand.user),
            queues.foremost_tier,
            [*self._plan.preempting],
        )
        if self._renew(reservation):
            self._plan.reservation = reservation

    def _keep_reservation_true(self, ticket: Ticket, spots: list[Spot]) -> None:
        """Another job has taken some of its slack."""
        reservation = self._plan.reservation
        if reservation is None or reservation.ticket == ticket:
            return
        touched = any(spot.node.name in reservation.holds for spot in spots)
        if touched and not self._renew(reservation):
            self._plan.reservation = None

    def _renew(self, reservation: Reservation) -> bool:
        others = self._worth_weighing(reservation.demand)
        return reservation.renew(self._fleet.available, others, self._lasting, self._now)

    def _worth_weighing(self, demand: Demand) -> Iterator[Node]:
        available = self._fleet.available
        if len(available) <= _NODES_WEIGHED * demand.nodes:
            yield from available.values()
            return
        ends = self._cluster.last_time_limit
        soonest = heapq.nsmallest(_NODES_WEIGHED * demand.nodes, ends, key=ends.__getitem__)
        special = self._special(demand, *soonest)
        nodes = self._fleet.sample(demand.nodes, special, self._fleet.emptiest_first())
        able = (
            node for node in nodes if could_hold(demand, node, self._lasting.get(node.name, ()))
        )
        yield from islice(able, len(special) + _NODES_WEIGHED * demand.nodes)
