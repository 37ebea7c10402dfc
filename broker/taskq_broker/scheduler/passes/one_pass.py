"""One scheduling pass: which jobs are tried, and in what order.

It costs by families of demands and node states, not by their numbers.
"""

from collections.abc import Iterable, Sequence
from itertools import starmap

from taskq_broker.model.demand import Demand
from taskq_broker.scheduler import allowances, claims
from taskq_broker.scheduler.passes.futility import Futility
from taskq_broker.scheduler.passes.guarantees import Guarantees, has_new_guaranteed
from taskq_broker.scheduler.passes.skimming import Skimmer
from taskq_broker.scheduler.passes.trying import Dispatcher, Result, Trials
from taskq_broker.scheduler.queue.families import Family
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.reservation import NEVER, Reservation
from taskq_broker.scheduler.state import Scheduler


def run_pass(scheduler: Scheduler, dispatcher: Dispatcher) -> None:
    if scheduler.needs_pass or scheduler.review_at <= scheduler.cluster.now.wall:
        scheduler.budgets.forget_balances()
        while _Pass(scheduler, dispatcher).run():
            scheduler.reconsider()
        scheduler.needs_pass = False
        scheduler.passes += 1


class _Pass:
    def __init__(self, scheduler: Scheduler, dispatcher: Dispatcher) -> None:
        self._scheduler, self._cluster, self._plan = scheduler, scheduler.cluster, scheduler.plan
        self._queues, self._now = scheduler.backlog.queues, scheduler.cluster.now.wall
        self._trials = Trials(scheduler, dispatcher)
        self._search = self._trials.search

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
            Guarantees(self._scheduler, self._trials).serve_around(self._serve_reservation)
            self._resume_preempting(self._trials.were_preempting)
        changed_demands = queues.take_changed()
        untried = [it for it in changed_demands if it not in plan.blocked] if plan.blocked else []
        families = [] if plan.blocked else self._scheduler.families.all()
        for preemptible in (False, True):
            self._serve(
                [demand for demand in untried if demand.preemptible == preemptible],
                [family for family in families if family.demands[0].preemptible == preemptible],
            )
        has_new_passers = self._search.has_new_passers and self._trials.has_started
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
        result = self._trials.try_job(reservation.entry, reservation.demand)
        if result is Result.PREEMPTING:
            reservation.nodes = {}  # the room is promised to it instead
        elif result is not Result.NO_ROOM or not self._search.renew(reservation):
            self._plan.reservation = None

    def _give_way(self, reservation: Reservation) -> None:
        """Before a long job starts, much cheaper ones that would have to wait it out go first."""
        if not self._trials.passing(reservation).is_patient:
            return
        spots = self._search.place(reservation.entry, reservation.demand)
        # The room that it could have had now is what it waits for, wherever that is.
        if spots and self._search.move(reservation, [spot.node for spot in spots]):
            passing = self._trials.passing(reservation)
            heads = ((queue[0], demand) for demand, queue in self._queues.items())
            self._serve([demand for entry, demand in heads if passing.puts_first(entry, demand)])
            self._plan.blocked.clear()  # one of them may be next for the reservation

    def _resume_preempting(self, entries: Iterable[QueueEntry]) -> None:
        """Room that is being cleared for a job stays its own, whoever has come first since."""
        for entry, demand in self._trials.to_resume(entries):
            self._trials.try_job(entry, demand)

    def _serve(self, demands: list[Demand], families: Sequence[Family] = ()) -> None:
        if not (demands or families):
            return
        futility = Futility(self._scheduler, self._trials)
        skimmer = Skimmer(self._scheduler, demands, families, futility.holds)
        for entry, demand, position in skimmer.line:
            is_preempting = entry in self._plan.preempting
            result = Result.PREEMPTING if is_preempting else self._trials.try_job(entry, demand)
            if has_decided := result.is_on_its_way:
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
            self._trials.send_ahead(demand)
            return True
        plan.blocked.add(demand)
        if result is Result.AT_QUOTA:
            noted = len(plan.at_quota)
            allowances.note_quota(scheduler, entry, demand, self._search.could_reserve)
            return len(plan.at_quota) > noted
        if result is Result.NO_ROOM and plan.reservation is None and not demand.preemptible:
            self._trials.reserve(entry, demand)
            return plan.reservation is not None
        return False
