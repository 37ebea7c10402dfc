"""One scheduling pass. It costs by families of demands and node states, not by their numbers."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import starmap
from typing import Protocol

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node, Tenant
from taskq_broker.scheduler import allowances, claims
from taskq_broker.scheduler.families import Family
from taskq_broker.scheduler.futility import Futility
from taskq_broker.scheduler.guarantees import Guarantees, has_new_guaranteed, mark_reservation
from taskq_broker.scheduler.ordering import QueueEntry
from taskq_broker.scheduler.passing import Passing
from taskq_broker.scheduler.placing import Spot
from taskq_broker.scheduler.preemption import find_victims
from taskq_broker.scheduler.relaying import relay_with_room
from taskq_broker.scheduler.reservation import NEVER, Reservation
from taskq_broker.scheduler.room_search import RoomSearch
from taskq_broker.scheduler.serving import harmless_form, unusable_service
from taskq_broker.scheduler.skimming import Skimmer
from taskq_broker.scheduler.state import Scheduler
from taskq_broker.scheduler.trying import Result


class Dispatcher(Protocol):
    """Carries out a pass's decisions, each before the next is made."""

    def start(self, job: Job, demand: Demand, spots: list[Spot]) -> None: ...
    def relay(self, job: Job, demand: Demand, relay: Node) -> None: ...
    def preempt(self, victim: Tenant, for_job: Job) -> None: ...


def run_pass(scheduler: Scheduler, dispatcher: Dispatcher) -> None:
    if scheduler.needs_pass or scheduler.review_at <= scheduler.cluster.now.wall:
        scheduler.budgets.forget_balances()
        while _Pass(scheduler, dispatcher).run():
            scheduler.reconsider()
        scheduler.needs_pass = False
        scheduler.passes += 1


class _Pass:
    def __init__(self, scheduler: Scheduler, dispatcher: Dispatcher) -> None:
        self._scheduler, self._dispatcher = scheduler, dispatcher
        self._cluster, self._plan, self._fleet = scheduler.cluster, scheduler.plan, scheduler.fleet
        self._queues, self._now = scheduler.backlog.queues, scheduler.cluster.now.wall
        # Their victims may be gone, and the GPUs yet to settle.
        self._were_preempting = dict(scheduler.plan.preempting)
        self._search = RoomSearch(scheduler)
        self._last_passing: Passing | None = None
        self._has_started = False

    def run(self) -> bool:
        """Says whether another is needed."""
        plan, queues = self._plan, self._queues
        changed = self._scheduler.refresh_fleet() or self._scheduler.review_at <= self._now
        changed |= claims.has_lapsed(self._scheduler)
        if reservation := plan.reservation:
            changed |= self._follow_changes(reservation)
            if not self._still_first(reservation):
                plan.reservation, changed = None, True
        if changed or plan.preempting or plan.at_quota or has_new_guaranteed(self._scheduler):
            plan.start_over()
            self._scheduler.review_at = NEVER
            guarantees = Guarantees(self._scheduler, self._search, self._try, self._reserve)
            guarantees.serve_around(self._serve_reservation, self._were_preempting)
            self._resume_preempting(self._were_preempting)
        changed_demands = queues.take_changed()
        untried = [it for it in changed_demands if it not in plan.blocked] if plan.blocked else []
        families = [] if plan.blocked else self._scheduler.families.all()
        for preemptible in (False, True):
            self._serve(
                [demand for demand in untried if demand.preemptible == preemptible],
                [family for family in families if family.demands[0].preemptible == preemptible],
            )
        has_new_passers = self._search.has_new_passers and self._has_started
        return has_new_passers or claims.has_lapsed(self._scheduler)

    def _follow_changes(self, reservation: Reservation) -> bool:
        """A job keeps its reservation when it is given a better place, a time limit or a name."""
        entry = reservation.entry
        if entry in self._queues.get(reservation.demand, ()):
            return False
        if submission := self._cluster.submissions.get(entry.number):
            job = submission.jobs[entry.task]
            demand, reserved = submission.demand_of(job), reservation.demand
            is_alike = (
                demand._replace(time_limit=reserved.time_limit, name=reserved.name) == reserved
            )
            if is_alike and QueueEntry.of(job) <= entry:
                reservation.entry, reservation.demand = QueueEntry.of(job), demand
        return True

    def _still_first(self, reservation: Reservation) -> bool:
        """Fair share cannot take a reservation away.

        A job that its owner or an administrator has since put ahead can, if that needs the room.
        """
        entry, demand = reservation.entry, reservation.demand
        if entry not in self._queues.get(demand, ()):
            return False
        ahead = self._scheduler.families.put_ahead(entry, demand.user, since=reservation.front)
        return not any(starmap(self._is_kept_back, ahead))

    def _is_kept_back(self, entry: QueueEntry, demand: Demand) -> bool:
        """Whether the job cannot start now, and waits for nothing but our own jobs."""
        if demand.preemptible or allowances.lacks_budget(self._scheduler, entry, demand):
            return False
        at_quota = allowances.quota_met(self._scheduler, entry, demand)
        if not at_quota and self._search.place(entry, demand):
            return False
        return self._search.could_reserve(entry, demand)

    def _serve_reservation(self) -> None:
        if (reservation := self._plan.reservation) is None:
            return
        self._plan.reservation = None  # it does not bind those that were ahead of it
        self._resume_preempting(reservation.after)
        self._plan.reservation, reservation.after = reservation, [*self._plan.preempting]
        self._give_way(reservation)
        if self._plan.reservation is not reservation:
            return
        result = self._try(reservation.entry, reservation.demand)
        if result is Result.PREEMPTING:
            reservation.nodes = {}  # the room is promised to it instead
        elif result is not Result.NO_ROOM or not self._search.renew(reservation):
            self._plan.reservation = None

    def _give_way(self, reservation: Reservation) -> None:
        """Before a long job starts, much cheaper ones that would have to wait it out go first."""
        if not self._passing(reservation).is_patient:
            return
        spots = self._search.place(reservation.entry, reservation.demand)
        # The room that it could have had now is what it waits for, wherever that is.
        if spots and self._search.move(reservation, [spot.node for spot in spots]):
            passing = self._passing(reservation)
            heads = ((queue[0], demand) for demand, queue in self._queues.items())
            self._serve([demand for entry, demand in heads if passing.puts_first(entry, demand)])
            self._plan.blocked.clear()  # one of them may be next for the reservation

    def _resume_preempting(self, entries: Iterable[QueueEntry]) -> None:
        """Room that is being cleared for a job stays its own, whoever has come first since."""
        for entry in entries:
            submission = self._cluster.submissions.get(entry.number)
            if submission and entry not in self._plan.preempting:
                demand = submission.demand_of(submission.jobs[entry.task])
                if entry in self._queues.get(demand, ()):
                    self._try(entry, demand)

    def _serve(self, demands: list[Demand], families: Sequence[Family] = ()) -> None:
        if not (demands or families):
            return
        skimmer = Skimmer(self._scheduler, demands, families, self._is_futile)
        for entry, demand, position in skimmer.line:
            is_preempting = entry in self._plan.preempting
            result = Result.PREEMPTING if is_preempting else self._try(entry, demand)
            if has_decided := result in (Result.STARTED, Result.PREEMPTING):
                skimmer.line.offer_again(demand, position + (result is Result.PREEMPTING))
            else:
                has_decided = self._leave_waiting(entry, demand, result)
            skimmer.note_try(entry, demand, has_decided=has_decided)
        skimmer.take_back()

    def _leave_waiting(self, entry: QueueEntry, demand: Demand, result: Result) -> bool:
        """Says whether that has changed anything for the jobs behind it."""
        plan, scheduler = self._plan, self._scheduler
        is_alone = result is not Result.WITHHELD and len(self._queues) == 1
        if is_alone and scheduler.streak.covers(demand):
            self._send_ahead(demand)
            return True
        plan.blocked.add(demand)
        if result is Result.AT_QUOTA:
            noted = len(plan.at_quota)
            allowances.note_quota(scheduler, entry, demand, self._search.could_reserve)
            return len(plan.at_quota) > noted
        if result is Result.NO_ROOM and plan.reservation is None and not demand.preemptible:
            self._reserve(entry, demand)
            return plan.reservation is not None
        return False

    def _is_futile(self, family: Family, start: int) -> bool:
        def could_preempt(entry: QueueEntry, demand: Demand) -> bool:
            return bool(self._place_by_preempting(entry, demand)[0])

        futility = Futility(self._scheduler, self._search, self._passing, could_preempt)
        return not self._were_preempting and futility.holds(family, start)

    def _try(self, entry: QueueEntry, demand: Demand) -> Result:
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
            self._dispatcher.relay(self._job(entry), demand, relay)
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
        job = self._job(entry)
        spots, victims = self._search.place_as_wished(entry, job, demand), None
        if may_preempt and not spots and not demand.preemptible:
            spots, victims = self._place_by_preempting(entry, demand)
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
            self._has_started = True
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
        return None if self._search.fits_own_booking(entry, demand) else result

    def _place_by_preempting(
        self, entry: QueueEntry, demand: Demand
    ) -> tuple[list[Spot], list[Tenant]]:
        plan, now = self._plan, self._now
        hosts, begun = self._fleet.hosting_preemptible, self._were_preempting.get(entry, ())
        if not (hosts or begun):
            return [], []
        clearings = find_victims(
            demand,
            self._fleet.sample(demand.nodes, self._search.special(demand, *hosts, *begun)),
            plan.promised,
            lambda node, room: plan.allowed(entry, demand, node, room, now, node.cleared_by(now)),
            begun,
        )
        victims = [spot.node.tenants[key] for spot, keys in clearings or () for key in keys]
        return [each.spot for each in clearings or ()], victims

    def _place(self, entry: QueueEntry, demand: Demand) -> list[Spot]:
        return self._search.place_as_wished(entry, self._job(entry), demand)

    def _place_as_passer(
        self, entry: QueueEntry, job: Job, demand: Demand, reservation: Reservation
    ) -> list[Spot]:
        if entry == reservation.entry or demand.preemptible or not self._fleet.with_room(demand):
            return []
        passing = self._passing(reservation)
        if not passing.allows(entry, demand):
            self._scheduler.review_at = min(self._scheduler.review_at, passing.next_review)
            return []
        return self._search.place_as_wished(entry, job, demand, passes=True)

    def _passing(self, reservation: Reservation) -> Passing:
        """It weighs every job in the way, which must not be done again for each that waits."""
        if not (self._last_passing and self._last_passing.holds_for(reservation)):
            self._last_passing = Passing(self._scheduler, reservation)
        return self._last_passing

    def _send_ahead(self, demand: Demand) -> None:
        """With no rival in the queue there is nothing to reserve against."""
        self._plan.reservation = None
        for spot in self._scheduler.streak.openings(demand, self._fleet.available):
            if demand in self._queues and not self._scheduler.is_leaving(self._queues[demand][0]):
                self._dispatcher.start(self._job(self._queues[demand][0]), demand, [spot])
        self._scheduler.refresh_fleet()

    def _job(self, entry: QueueEntry) -> Job:
        return self._cluster.submissions[entry.number].jobs[entry.task]

    def _promise(self, entry: QueueEntry, demand: Demand, spots: list[Spot]) -> None:
        plan = self._plan
        plan.preempting[entry] = [spot.node.name for spot in spots]
        allowances.promise(self._scheduler, entry, demand)
        reserved = plan.reservation
        for spot in spots:
            node, allocation = spot.node, spot.allocation(demand)
            plan.promised.setdefault(node.name, []).append(allocation)
            if not (reserved and reserved.outlasts(demand, node, node.cleared_by(self._now))):
                self._search.lasting.setdefault(node.name, []).append(allocation)

    def _reserve(self, entry: QueueEntry, demand: Demand) -> None:
        front = self._scheduler.families.front(demand.user)
        reservation = Reservation(entry, demand, front, after=[*self._plan.preempting])
        if self._search.renew(reservation):
            self._plan.reservation = reservation
            mark_reservation(self._scheduler)

    def _keep_reservation_true(self, entry: QueueEntry, spots: list[Spot]) -> None:
        """Another job has taken some of its slack."""
        reservation = self._plan.reservation
        if reservation is None or reservation.entry == entry:
            return
        touched = any(spot.node.name in reservation.nodes for spot in spots)
        if touched and not self._search.renew(reservation):
            self._plan.reservation = None
