"""The part of a pass that gives projects their guaranteed GPUs, before anything is lent.

A guaranteed job goes before a borrower's reservation, and before a borrower for whom room is
being cleared. If it does not fit, the GPUs that come free for it are kept from borrowers.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from math import ceil
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler import claims
from taskq_broker.scheduler.allowances import (
    guarantee_left,
    guaranteed_demands,
    is_guaranteed,
    line_up,
    note_quota,
)
from taskq_broker.scheduler.passes.trying import Result, Trials
from taskq_broker.scheduler.plan import Owed
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.room.booked import unbooked
from taskq_broker.scheduler.room.capacity import Projection
from taskq_broker.scheduler.room.filtering import fitting_gpus
from taskq_broker.scheduler.state import Scheduler

_NODES_WEIGHED = 64


class _Rank(NamedTuple):
    """The part of the order that can take a reservation away."""

    tier: int
    borrows: bool


def has_new_guaranteed(scheduler: Scheduler) -> bool:
    """Whether one has come that the last pass did not try."""
    return any(demand not in scheduler.plan.blocked for demand in guaranteed_demands(scheduler))


def _mark_reservation(scheduler: Scheduler) -> None:
    if reservation := scheduler.plan.reservation:
        reservation.is_guaranteed = is_guaranteed(scheduler, reservation.demand)


class Guarantees:
    def __init__(self, scheduler: Scheduler, trials: Trials) -> None:
        self._scheduler, self._plan, self._queues = (
            scheduler,
            scheduler.plan,
            scheduler.backlog.queues,
        )
        self._trials, self._search = trials, trials.search
        self._tried: set[Demand] = set()
        self._short: list[tuple[QueueEntry, Demand, int]] = []  # and how many such jobs wait

    def serve_around(self, serve_reservation: Callable[[], None]) -> None:
        """The reserved job is served in its place among them."""
        claims.renew(self._scheduler, self._search.could_reserve)
        if not self._scheduler.policy.has_guarantees:
            _mark_reservation(self._scheduler)
            serve_reservation()
            return
        if reservation := self._plan.reservation:
            self._serve(before=self._rank(reservation.entry, reservation.demand))
        _mark_reservation(self._scheduler)
        if self._plan.reservation and not self._plan.reservation.is_guaranteed:
            self._keep_what_is_saved()
        serve_reservation()
        self._plan.owed.clear()
        self._serve()
        _mark_reservation(self._scheduler)
        self._keep_what_is_owed()
        self._keep_what_is_saved()

    def _serve(self, before: _Rank | None = None) -> None:
        """Guaranteed jobs, and those that an administrator has put ahead of one."""
        scheduler, queues = self._scheduler, self._queues
        if not (guaranteed := set(guaranteed_demands(scheduler)) - self._tried):
            return
        last = _Rank(max(queues[demand][0].tier for demand in guaranteed), borrows=True)
        bound = min(before or last, last)
        ahead = (it for it in scheduler.families.all() if it.entries[0].tier < bound.tier)
        untried = guaranteed.union(*(family.demands for family in ahead)) - self._tried
        ordinary = (demand for demand in untried if not demand.preemptible)
        demands = [demand for demand in ordinary if self._rank(queues[demand][0], demand) < bound]
        self._resume_over_borrowers(bound)
        line = line_up(scheduler, queues, demands, scheduler.cluster.now.wall)
        for entry, demand, position in line:
            if entry in self._plan.preempting:
                line.offer_again(demand, position + 1)
            elif self._rank(entry, demand) >= bound:
                continue
            elif (result := self._try(entry, demand)).is_on_its_way:
                line.offer_again(demand, position + (result is Result.PREEMPTING))
            else:
                self._tried.add(demand)
                if result is Result.NO_ROOM:
                    self._short.append((entry, demand, len(queues[demand]) - position))
                elif result is Result.AT_QUOTA:
                    note_quota(scheduler, entry, demand, self._search.could_reserve)

    def _resume_over_borrowers(self, bound: _Rank) -> None:
        """Each in the room that is being cleared for it, even if that is a borrower's."""
        plan, clearing = self._plan, self._trials.were_preempting
        for entry, demand in self._trials.to_resume(clearing):
            if not (self._rank(entry, demand) < bound and self._outranks(entry, demand)):
                continue
            is_apart = plan.reservation and plan.reservation.nodes.keys().isdisjoint(
                clearing[entry]
            )
            if not (is_apart and self._trials.try_job(entry, demand).is_on_its_way):
                self._try_unreserved(entry, demand, may_reserve=False)

    def _try(self, entry: QueueEntry, demand: Demand) -> Result:
        """A borrower keeps its reservation unless the room is needed."""
        if self._plan.reservation:
            result = self._trials.try_job(entry, demand)
            if result.is_on_its_way or not self._outranks(entry, demand):
                return result
        return self._try_unreserved(entry, demand, may_reserve=True)

    def _try_unreserved(self, entry: QueueEntry, demand: Demand, *, may_reserve: bool) -> Result:
        plan = self._plan
        theirs, plan.reservation = plan.reservation, None
        result = self._trials.try_job(entry, demand)
        if result is Result.NO_ROOM and may_reserve:
            self._trials.reserve(entry, demand)
        if theirs and plan.reservation is None:
            plan.reservation = theirs
            if result.is_on_its_way and theirs.nodes and not self._search.renew(theirs):
                plan.reservation = None
        return result

    def _outranks(self, entry: QueueEntry, demand: Demand) -> bool:
        theirs = self._plan.reservation
        return not theirs or self._rank(entry, demand) < self._rank(theirs.entry, theirs.demand)

    def _rank(self, entry: QueueEntry, demand: Demand) -> _Rank:
        return _Rank(entry.tier, not is_guaranteed(self._scheduler, demand))

    def _keep_what_is_owed(self) -> None:
        """There is one reservation, and the nodes that it is on may not be the first to clear.

        So each job also keeps what has come free where it is closest to starting.
        """
        scheduler, kept = self._scheduler, defaultdict[str, float](float)
        for entry, demand, waiting in self._short:
            if demand.project and is_guaranteed(scheduler, demand):
                gpus = scheduler.fleet.most_gpus(demand)
                left = guarantee_left(scheduler, demand.project) - kept[demand.project]
                jobs = min(waiting, int(left / gpus))
                kept[demand.project] += jobs * gpus
                offers = self._closest(entry, demand) if jobs else ()
                for node, positions in islice(offers, jobs * demand.nodes):
                    self._plan.owed[node.name] = Owed(entry, positions[: demand.gpus])

    def _keep_what_is_saved(self) -> None:
        """For jobs that will be guaranteed once more of their project's have ended."""
        scheduler = self._scheduler
        for project, (entry, demand, _) in self._plan.saving.items():
            if entry not in self._queues.get(demand, ()) or is_guaranteed(scheduler, demand):
                continue
            left = ceil(round(guarantee_left(scheduler, project), 3))
            offers = self._closest(entry, demand) if left > 0 else ()
            for node, positions in islice(offers, demand.nodes):
                if kept := positions[: min(left, demand.gpus)]:
                    self._plan.owed[node.name] = Owed(entry, kept)
                    left -= len(kept)

    def _closest(self, entry: QueueEntry, demand: Demand) -> Iterator[tuple[Node, list[int]]]:
        """With the GPUs that are free for it there, or are lent to preemptible jobs."""
        plan, fleet, offers = self._plan, self._scheduler.fleet, []
        groups = (group for group in fleet.emptiest_first() if group.free_gpus)
        named = self._search.special(demand, *islice(fleet.hosting_preemptible, _NODES_WEIGHED))
        reserved = plan.reservation
        taken = {*plan.owed, *(reserved.nodes if reserved and reserved.is_guaranteed else ())}
        nodes = fleet.sample(_NODES_WEIGHED, named, groups)
        for node in islice((it for it in nodes if it.name not in taken), 2 * _NODES_WEIGHED):
            promised = plan.promised.get(node.name, ())
            room = Projection(node, node.preemptible, promised, settled=True).free_capacity()
            room = unbooked(demand, node, room, self._scheduler.cluster.now.wall)
            if positions := fitting_gpus(demand, node.name, room):
                offers.append((node, positions))
        if offers and demand.nodes > 1 and not self._search.could_reserve(entry, demand):
            return
        offers.sort(key=lambda offer: (-len(offer[1]), offer[0].name))
        yield from (it for it in offers if self._search.could_reserve_on(entry, demand, it[0]))
