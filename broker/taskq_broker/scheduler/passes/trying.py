"""Trying one job in a pass: starting it, clearing room for it, or reserving some.

`futility.py` must rule out whatever a try can come to do.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import partial
from typing import Protocol

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node, Tenant
from taskq_broker.scheduler import allowances, claims
from taskq_broker.scheduler.passes.room_search import RoomSearch
from taskq_broker.scheduler.passing import Passing
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.relaying import relay_with_room
from taskq_broker.scheduler.reservation import Reservation
from taskq_broker.scheduler.room.placing import Spot
from taskq_broker.scheduler.room.preemption import find_victims
from taskq_broker.scheduler.serving import harmless_form, unusable_service
from taskq_broker.scheduler.state import Scheduler


class Dispatcher(Protocol):
    """Carries out a pass's decisions, each before the next is made."""

    def start(self, job: Job, demand: Demand, spots: list[Spot]) -> None: ...
    def relay(self, job: Job, demand: Demand, relay: Node) -> None: ...
    def preempt(self, victim: Tenant, for_job: Job) -> None: ...


class Result(Enum):
    STARTED = auto()
    PREEMPTING = auto()
    NO_ROOM = auto()
    AT_QUOTA = auto()
    WITHHELD = auto()  # room would not help: a service, a user, a budget, or a job that is leaving

    @property
    def is_on_its_way(self) -> bool:
        return self in (Result.STARTED, Result.PREEMPTING)


class Trials:
    """Good for one pass."""

    def __init__(self, scheduler: Scheduler, dispatcher: Dispatcher) -> None:
        self._scheduler, self._dispatcher = scheduler, dispatcher
        self._cluster, self._plan, self._fleet = scheduler.cluster, scheduler.plan, scheduler.fleet
        self._queues, self._now = scheduler.backlog.queues, scheduler.cluster.now.wall
        self._last_passing: Passing | None = None
        self.search = RoomSearch(scheduler)
        # Their victims may be gone, and the GPUs yet to settle.
        self.were_preempting = dict(scheduler.plan.preempting)
        self.has_started = False

    def to_resume(self, entries: Iterable[QueueEntry]) -> Iterator[tuple[QueueEntry, Demand]]:
        """Those that still wait, and to which this pass has yet to promise room."""
        for entry in entries:
            if entry not in self._plan.preempting and (demand := self._scheduler.queued(entry)):
                yield entry, demand

    def try_job(self, entry: QueueEntry, demand: Demand) -> Result:
        """A relay with room takes the job, unless a node that comes before it in --on has room."""
        if self._scheduler.is_leaving(entry):
            return Result.WITHHELD
        if demand.needs and unusable_service(self._cluster, demand):
            return Result.WITHHELD
        relay = relay_with_room(self._cluster, demand) if demand.on else None
        if relay is None:
            return self._try_nodes(entry, demand, may_preempt=True)
        before = demand.on[: demand.on.index(relay.shown_name)]
        narrowed = demand._replace(on=before)
        if not before or self._try_nodes(entry, narrowed, may_preempt=False) != Result.STARTED:
            self._dispatcher.relay(self._scheduler.job(entry), demand, relay)
            self._scheduler.refresh_fleet()
        return Result.STARTED

    def _try_nodes(self, entry: QueueEntry, demand: Demand, *, may_preempt: bool) -> Result:
        plan = self._plan
        if held_back := self._limit_met(entry, demand):
            return held_back
        if demand.service is not None:
            if not (form := harmless_form(self._scheduler, demand, partial(self._place, entry))):
                return Result.WITHHELD
            demand = form
        job = self._scheduler.job(entry)
        spots, victims = self.search.place_as_wished(entry, job, demand), None
        if may_preempt and not spots and not demand.preemptible:
            spots, victims = self.place_by_preempting(entry, demand)
        passed = None if spots else self._plan.reservation
        if passed:
            spots, victims = self._place_as_passer(entry, job, demand, passed), None
        if not spots:
            return Result.NO_ROOM
        if demand.service is not None and (
            stuck := self._scheduler.deadlocks.endangered_by(demand, spots, victims or ())
        ):
            plan.withheld[demand.service] = stuck
            return Result.WITHHELD

        if victims is None:
            self.has_started = True
            self._dispatcher.start(job, demand, spots)
            if passed and job.attempt:
                passed.note_passer(job.attempt)
            self._scheduler.refresh_fleet()
        else:
            for victim in victims:
                self._dispatcher.preempt(victim, job)
            self._promise(entry, demand, spots)
        self._keep_reservation_true(entry, spots)
        return Result.STARTED if victims is None else Result.PREEMPTING

    def _limit_met(self, entry: QueueEntry, demand: Demand) -> Result | None:
        scheduler = self._scheduler
        if allowances.budget_holds(scheduler, entry, demand):
            return Result.WITHHELD
        if claims.saved_for(scheduler, entry, demand):
            result = Result.WITHHELD
        elif allowances.quota_met(scheduler, entry, demand):
            result = Result.AT_QUOTA
        else:
            return None
        return None if self.search.fits_own_booking(entry, demand) else result

    def place_by_preempting(
        self, entry: QueueEntry, demand: Demand
    ) -> tuple[list[Spot], list[Tenant]]:
        plan, now = self._plan, self._now
        hosts, begun = self._fleet.hosting_preemptible, self.were_preempting.get(entry, ())
        if not (hosts or begun):
            return [], []
        clearings = find_victims(
            demand,
            self._fleet.sample(demand.nodes, self.search.special(demand, *hosts, *begun)),
            plan.promised,
            lambda node, room: plan.allowed(entry, demand, node, room, now, node.cleared_by(now)),
            begun,
        )
        victims = [spot.node.tenants[key] for spot, keys in clearings or () for key in keys]
        return [each.spot for each in clearings or ()], victims

    def _place(self, entry: QueueEntry, demand: Demand) -> list[Spot]:
        return self.search.place_as_wished(entry, self._scheduler.job(entry), demand)

    def _place_as_passer(
        self, entry: QueueEntry, job: Job, demand: Demand, reservation: Reservation
    ) -> list[Spot]:
        if entry == reservation.entry or demand.preemptible or not self._fleet.with_room(demand):
            return []
        passing = self.passing(reservation)
        if not passing.allows(entry, demand):
            self._scheduler.review_at = min(self._scheduler.review_at, passing.next_review)
            return []
        return self.search.place_as_wished(entry, job, demand, passes=True)

    def passing(self, reservation: Reservation) -> Passing:
        """It weighs every job in the way, which must not be done again for each that waits."""
        if not (self._last_passing and self._last_passing.holds_for(reservation)):
            self._last_passing = Passing(self._scheduler, reservation)
        return self._last_passing

    def send_ahead(self, demand: Demand) -> None:
        """With no rival in the queue there is nothing to reserve against."""
        self._plan.reservation = None
        for spot in self._scheduler.streak.openings(demand, self._fleet.available):
            if demand in self._queues and not self._scheduler.is_leaving(self._queues[demand][0]):
                self._dispatcher.start(self._scheduler.job(self._queues[demand][0]), demand, [spot])
        self._scheduler.refresh_fleet()

    def _promise(self, entry: QueueEntry, demand: Demand, spots: list[Spot]) -> None:
        plan = self._plan
        plan.preempting[entry] = [spot.node.name for spot in spots]
        allowances.promise(self._scheduler, entry, demand)
        reserved = plan.reservation
        for spot in spots:
            node, allocation = spot.node, spot.allocation(demand)
            plan.promised.setdefault(node.name, []).append(allocation)
            if not (reserved and reserved.outlasts(demand, node, node.cleared_by(self._now))):
                self.search.lasting.setdefault(node.name, []).append(allocation)

    def reserve(self, entry: QueueEntry, demand: Demand) -> None:
        front = self._scheduler.families.front(demand.user)
        reservation = Reservation(entry, demand, front, after=[*self._plan.preempting])
        if self.search.renew(reservation):
            self._plan.reservation = reservation
            reservation.is_guaranteed = allowances.is_guaranteed(self._scheduler, demand)

    def _keep_reservation_true(self, entry: QueueEntry, spots: list[Spot]) -> None:
        """Another job has taken some of its slack."""
        reservation = self._plan.reservation
        if reservation is None or reservation.entry == entry:
            return
        touched = any(spot.node.name in reservation.nodes for spot in spots)
        if touched and not self.search.renew(reservation):
            self._plan.reservation = None
