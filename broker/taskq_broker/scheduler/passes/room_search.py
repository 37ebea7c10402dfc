"""Finding room for one job during a pass: now, or to be reserved."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node
from taskq_broker.model.suspects import exclusions
from taskq_broker.scheduler.allowances import quota_exceeded
from taskq_broker.scheduler.queue.ordering import Front, QueueEntry
from taskq_broker.scheduler.reservation import NEVER, Reservation, could_reserve
from taskq_broker.scheduler.room import booked
from taskq_broker.scheduler.room.filtering import objection, shortage
from taskq_broker.scheduler.room.placing import Spot, choose, elsewhere, estimator
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.wire.sessions import SILENCE_SECONDS

# In a large cluster, only the most promising nodes get a close look.
_NODES_WEIGHED = 16


class RoomSearch:
    def __init__(self, scheduler: Scheduler) -> None:
        self.lasting: dict[str, list[Allocation]] = {}  # the promises that are not backfill
        self.has_new_passers = False  # that this pass may have turned away already
        self._scheduler, self._now = scheduler, scheduler.cluster.now.wall
        self._cluster, self._plan, self._fleet = scheduler.cluster, scheduler.plan, scheduler.fleet

    def place_as_wished(
        self, entry: QueueEntry, job: Job, demand: Demand, *, passes: bool = False
    ) -> list[Spot]:
        places = (self.place(entry, each, passes=passes) for each in self._wishes(job, demand))
        return next(filter(None, places), [])

    def place(self, entry: QueueEntry, demand: Demand, *, passes: bool = False) -> list[Spot]:
        groups = self._fleet.with_room(demand)
        if len(groups) > _NODES_WEIGHED:
            estimate = estimator(self._scheduler.packer, demand)
            groups = sorted(groups, key=lambda group: estimate(group.pools))
        special = self.special(demand)
        fitting = []
        for node in self._fleet.sample(demand.nodes, special, groups):
            capacity = self._plan.unpromised(self._fleet, node)
            if not passes:
                capacity = self._plan.allowed(entry, demand, node, capacity, self._now)
            else:
                capacity = self._plan.unowed(entry, demand, node, capacity)
                capacity = booked.unbooked(demand, node, capacity, self._now)
            if not shortage(demand, node.name, capacity) and not objection(demand, node):
                fitting.append((node, capacity))
            if len(fitting) >= len(special) + _NODES_WEIGHED * demand.nodes:
                break
        if len(fitting) < demand.nodes:
            return []
        if self._cluster.bookings.nodes:
            return booked.choose_own_first(self._scheduler.packer, demand, fitting, self._now)
        return choose(self._scheduler.packer, demand, fitting)

    def fits_own_booking(self, entry: QueueEntry, demand: Demand) -> bool:
        """Now, and within its quotas: what they keep for other jobs does not hold it back."""
        scheduler = self._scheduler
        if not self._cluster.bookings.nodes or quota_exceeded(
            scheduler, demand, scheduler.fair_share
        ):
            return False
        spots = self.place(entry, demand)
        return bool(spots) and all(booked.is_own(demand, spot, self._now) for spot in spots)

    def special(self, demand: Demand, *also: str) -> set[str]:
        """The nodes that differ, for this demand, from others in the same state."""
        own = (each.node for each in self._cluster.bookings.values() if each.is_for(demand))
        return {*demand.named_nodes, *self._plan.touched_nodes, *also, *own}

    def _wishes(self, job: Job, demand: Demand) -> Iterator[Demand]:
        """The demand itself comes last. Before it are forms that avoid where failures were."""
        cluster = self._cluster
        if job.attempts:
            yield from elsewhere(job, demand)
        if demand.gpus and cluster.suspects.by_gpu:
            failed = cluster.suspects.lately_failed(cluster.submissions[job.number].work)
            if avoided := exclusions(failed, cluster.nodes):
                yield demand._replace(exclude_gpus=demand.exclude_gpus + avoided)
        yield demand

    def renew(self, reservation: Reservation) -> bool:
        """A job on several nodes starts when the last is ready, which may be too late for one."""
        latest = self._now
        while self._renew(reservation, self._worth_weighing(reservation.demand), latest):
            if not max(latest, reservation.last_chance) < reservation.turn_by < NEVER:
                return True
            latest = reservation.turn_by
        return False

    def move(self, reservation: Reservation, nodes: list[Node]) -> bool:
        reservation.nodes = {}
        return self._renew(reservation, nodes, self._now)

    def could_reserve(self, entry: QueueEntry, demand: Demand) -> bool:
        if demand.nodes == 1 and not self._cluster.bookings.nodes:  # then any node will do
            nodes = self._worth_weighing(demand)
            return any(self._could_serve(demand, node) for node in nodes)
        return self.renew(Reservation(entry, demand, Front(entry, entry.tier)))

    def could_reserve_on(self, entry: QueueEntry, demand: Demand, node: Node) -> bool:
        alone = Reservation(entry, demand._replace(nodes=1), Front(entry, entry.tier))
        return self._renew(alone, [node], self._now)

    def _renew(self, reservation: Reservation, others: Iterable[Node], latest: float) -> bool:
        stands = reservation.renew(
            self._fleet, others, self.lasting, self._now, self._is_awaited, latest
        )
        if (
            self._cluster.bookings.nodes
            or reservation.is_in_own_booking
            or reservation.last_chance < NEVER
        ):
            reservation.mind_bookings(self._cluster.nodes, self._now)
            self._scheduler.review_at = min(self._scheduler.review_at, reservation.last_chance)
        if (services := self._cluster.services).unfinished:
            attempts = reservation.in_the_way(self._cluster.nodes)
            jobs = filter(None, (node.tenants[key].job for node, key in attempts))
            # The users of one that is in its way may be waiting for the room of any other.
            waits = any(job.number in services.unfinished for job in jobs)
            awaited = frozenset(filter(services.under_way, services.unfinished) if waits else ())
            if awaited - reservation.services and reservation is self._plan.reservation:
                self.has_new_passers = True
            reservation.services = awaited
        return stands

    def _is_awaited(self, name: str) -> bool:
        """While a daemon restarts, the room that has been gathered on a node is not given up."""
        node = self._cluster.nodes.get(name)
        if node is None or node.connected:
            return bool(node and node.report.probing)
        return self._cluster.now.monotonic - node.heard_at < SILENCE_SECONDS

    def _could_serve(self, demand: Demand, node: Node) -> bool:
        return could_reserve(demand, node, self.lasting.get(node.name, ()), self._now)

    def _worth_weighing(self, demand: Demand) -> Iterator[Node]:
        available = self._fleet.available
        if len(available) <= _NODES_WEIGHED * demand.nodes:
            yield from available.values()
            return
        ends = self._fleet.last_time_limit
        soonest = heapq.nsmallest(_NODES_WEIGHED * demand.nodes, ends, key=ends.__getitem__)
        special = self.special(demand, *soonest)
        nodes = self._fleet.sample(demand.nodes, special, self._fleet.emptiest_first())
        able = (node for node in nodes if self._could_serve(demand, node))
        yield from islice(able, len(special) + _NODES_WEIGHED * demand.nodes)
