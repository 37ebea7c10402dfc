"""Whether a pass would gain nothing by trying the rest of a family. In doubt, it tries them.

A try is futile if it starts, stops and reserves nothing, puts no job first for a quota, and asks
for no earlier review. Whatever else a try in `trying.py` comes to do must be ruled out here too.
"""

from collections.abc import Iterator
from itertools import islice

from taskq_broker.model.demand import Demand
from taskq_broker.model.policy import Quota
from taskq_broker.scheduler import allowances
from taskq_broker.scheduler.passes.trying import Trials
from taskq_broker.scheduler.queue.families import Family
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.relaying import named_relays
from taskq_broker.scheduler.reservation import Reservation
from taskq_broker.scheduler.state import Scheduler


def is_plain(scheduler: Scheduler, family: Family) -> bool:
    """Whether its least and its dearest demand tell how all its members fare."""
    least = family.least
    if least.service is not None or least.needs or least.keeps:
        return False
    if named_relays(scheduler.cluster, least) or allowances.may_be_guaranteed(scheduler, family):
        return False
    is_counted = least.project or scheduler.policy.quotas(least)
    return not is_counted or allowances.is_bounded(scheduler, family)


class Futility:
    def __init__(self, scheduler: Scheduler, trials: Trials) -> None:
        self._scheduler, self._plan = scheduler, scheduler.plan
        self._trials, self._search = trials, trials.search

    def holds(self, family: Family, start: int) -> bool:
        """For the members of a plain family from `start` on, as things stand."""
        scheduler, reservation = self._scheduler, self._plan.reservation
        entry, least = family.entries[start], family.least
        if self._plan.preempting or self._trials.were_preempting or scheduler.is_leaving(entry):
            return False
        if any(
            it >= entry and scheduler.queued(it) in family.places for it in self._plan.singled_out
        ):
            return False
        if allowances.lacks_budget(scheduler, entry, least):
            return scheduler.review_at <= scheduler.budgets.month.end
        if self._might_ask_for_review(entry, family.dearest):
            return False
        has_bookings = bool(scheduler.cluster.bookings.nodes)
        if quota := allowances.quota_met(scheduler, entry, family.dearest):
            return not has_bookings and self._is_behind(quota, entry, least)
        if has_bookings:  # they tell jobs apart in further ways, so only a full cluster is sure
            is_full = not (scheduler.fleet.with_room(least) or scheduler.fleet.hosting_preemptible)
            return is_full and bool(reservation or least.preemptible)
        if self._search.place(entry, least):
            return False
        if least.preemptible:
            return True
        if self._trials.place_by_preempting(entry, least)[0]:
            return False
        if reservation is None:
            return not self._search.could_reserve(entry, least)
        return not self._might_pass(family, reservation)

    def _might_ask_for_review(self, entry: QueueEntry, demand: Demand) -> bool:
        scheduler = self._scheduler
        if (left := allowances.budget_for(scheduler, entry, demand)) is None:
            return False
        return allowances.covered_until(scheduler, demand, left) < scheduler.review_at

    def _is_behind(self, quota: Quota, entry: QueueEntry, demand: Demand) -> bool:
        if (first := self._plan.at_quota.get(quota.account)) is None:
            return False
        owner = self._scheduler.cluster.submissions[first.number].user
        return owner != demand.user or first < entry

    def _might_pass(self, family: Family, reservation: Reservation) -> bool:
        if not self._scheduler.fleet.with_room(family.least):
            return False
        passing = self._trials.passing(reservation)
        if passing.next_review < self._scheduler.review_at:
            return True
        return any(passing.allows(entry, family.least) for entry in self._quickest(family))

    def _quickest(self, family: Family) -> Iterator[QueueEntry]:
        """Each first job is predicted to run at least as long as one of these."""
        if not family.quickest:
            submissions = self._scheduler.cluster.submissions
            jobs = [submissions[entry.number].jobs[entry.task] for entry in family.entries]
            for job in sorted(jobs, key=lambda job: job.stated_limit or 0):
                name = submissions[job.number].spec_of(job).name
                by_name = family.quickest.setdefault(bool(job.stated_limit), {})
                by_name.setdefault(name, QueueEntry.of(job))
        known = self._scheduler.run_times.names(family.least.user)
        for by_name in family.quickest.values():
            yield from (by_name[name] for name in known if name in by_name)
            unknown = (entry for name, entry in by_name.items() if name not in known)
            yield from islice(unknown, 1)
