"""Services that hold the room which their own users, or one another's, wait for.

Every other job ends by itself. So, as in the banker's algorithm, a job that fits beside the
services is taken to end, and a service once the jobs that keep it have. What remains is stuck.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Tenant
from taskq_broker.model.policy import Policy
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.cluster_view import ClusterView
from taskq_broker.scheduler.room.fleet import Fleet
from taskq_broker.scheduler.room.placing import Spot
from taskq_broker.scheduler.room.together import Holding, Together


class Party(NamedTuple):
    """Jobs with one demand, which some service's end waits for."""

    demand: Demand
    services: frozenset[int]  # that must run beside them


class Deadlocks:
    def __init__(self, cluster: ClusterView, fleet: Fleet, policy: Policy) -> None:
        self._cluster, self._fleet, self.policy = cluster, fleet, policy
        self._members: dict[Party, set[int]] = {}
        self._parties: dict[int, list[Party]] = {}  # by submission

    def follow(self, submission: Submission) -> bool:
        """Says whether a party has come or gone."""
        number, parties = submission.number, []
        if submission.keeps and submission.tally.unfinished:
            services = self._cluster.services.with_theirs(submission.needs)
            parties = [Party(demand, services) for demand in submission.unfinished_demands()]
        differs = any(party not in self._members for party in parties)
        for party in self._parties.pop(number, ()):
            self._members[party].remove(number)
            if not self._members[party] and party not in parties:
                del self._members[party]
                differs = True
        for party in parties:
            self._members.setdefault(party, set()).add(number)
            self._parties.setdefault(number, []).append(party)
        return differs

    def follow_all(self) -> None:
        """Tasks end, or are kept off a node or a GPU, too often to be followed one by one."""
        for number in list(self._parties):
            if submission := self._cluster.submissions.get(number):
                self.follow(submission)

    def together(self, held: Iterable[Holding] = ()) -> Together:
        return Together(self._fleet, self._cluster.nodes.values(), self.policy, held)

    def endangered_by(
        self, demand: Demand, spots: list[Spot], victims: Iterable[Tenant] = ()
    ) -> int | None:
        """A job that would be stuck if this service started there, in the place of the victims."""
        number, gone = demand.service, {each.job.number for each in victims if each.job}
        held = {n: it for n, it in self._held().items() if n not in gone}
        if number is None or not (due := self._due(held)):
            return None
        gpus = 0.0 if demand.preemptible else sum(spot.gpu_count(demand) for spot in spots)
        allocations = [(spot.node, spot.allocation(demand)) for spot in spots]
        new = Holding(demand.user, demand.project, gpus, allocations)
        after = held | {number: new}
        if not (stuck := self._stuck(due, after, lasting=number)):
            return None
        first = self._first(due, held)
        if (
            first
            and number in (*first.services, first.demand.service)
            and self._fits(first, self._present(due, after))
        ):
            return None
        if number not in self._kept_by(stuck):
            stuck -= self._stuck(due, held)
        return min((due[party] for party in stuck), default=None)

    def ways_out(self) -> list[tuple[int, int]]:
        """Services to stop, the best first, each with a job that is stuck. Empty if none is."""
        held = self._held()
        due = self._due(held)
        if not (stuck := self._stuck(due, held)):
            return []
        first, ways = self._first(due, held), []
        for number in (self._kept_by(stuck) & held.keys()).difference(
            first.services if first else ()
        ):
            freed = stuck - self._stuck(due, {n: it for n, it in held.items() if n != number})
            ways.append((not freed, -number, min(due[party] for party in freed or stuck)))
        best = min(ways, default=(False,))[0]
        return [(-number, job) for futile, number, job in sorted(ways) if futile == best]

    def is_possible(self, demand: Demand) -> bool:
        """Whether it could run with its services, and its users with it, in an empty cluster."""
        own = Party(demand, self._cluster.services.with_theirs(demand.needs))
        users = (party for party in self._members if demand.service in party.services)
        return self._fits(own, {}) and all(
            self._fits(party, {}, demand) for party in users if self._fits(party, {})
        )

    def is_shut_out(self, demand: Demand) -> bool:
        """Whether it could never run where its services confine it, beside them."""
        services = self._cluster.services
        party = Party(demand, services.with_theirs(demand.needs))
        fixed = {n for n in party.services if services.confinement([n])}
        return not self._fits(party, {n: it for n, it in self._held().items() if n in fixed})

    def _held(self) -> dict[int, Holding]:
        cluster, held = self._cluster, {}
        for number in cluster.services.unfinished:
            if attempt := cluster.services.under_way(number):
                places = (each for each in attempt.placements if not each.released)
                held[number] = Holding(
                    cluster.submissions[number].user,
                    cluster.submissions[number].spec.project,
                    0.0 if attempt.preemptible else attempt.gpus,
                    [(cluster.nodes[each.node], each.allocation) for each in places],
                )
        return held

    def _due(self, held: Mapping[int, Holding]) -> dict[Party, int]:
        """The parties that wait for nothing but room and services, each with its oldest job.

        Any other waits for a person, a time, or one of these, which then keeps its services too.
        """
        due: dict[Party, int] = {}
        for party, members in self._members.items():
            # A service that has users ends with them, and is placed with each of their parties.
            if party.demand.service in held or party.demand.service in self._cluster.services.users:
                continue
            if all(map(self._is_due, party.services)):
                oldest = next(filter(self._is_due, sorted(members)), None)
                due |= {} if oldest is None else {party: oldest}
        return due

    def _is_due(self, number: int) -> bool:
        if not (submission := self._cluster.submissions.get(number)):
            return False
        jobs = (job for job in reversed(submission.jobs.values()) if not (job.ended or job.held))
        if not (job := next(jobs, None)):
            return False
        services = self._cluster.services.with_theirs(submission.needs)
        unmet = submission.unmet_for(job.task)
        return job.started or all(
            it.target.number in services and not it.awaits_an_end for it in unmet
        )

    def _first(self, due: Mapping[Party, int], held: Mapping[int, Holding]) -> Party | None:
        """The oldest that fits now. Nothing is done against it, so some job always gets on."""
        present = self._present(due, held)
        return next(
            (it for it in sorted(due, key=due.__getitem__) if self._fits(it, present)), None
        )

    def _stuck(
        self, due: Iterable[Party], held: Mapping[int, Holding], lasting: int | None = None
    ) -> set[Party]:
        """A service without users is left to its owner to end, unless it is the `lasting` one."""
        parties = {party for party in due if party.demand.service not in held}
        stays = {
            n: held[n] for n in held.keys() & {lasting} if n not in self._cluster.services.users
        }
        while True:
            present = self._present(parties, held) | stays
            through = {party for party in parties if self._fits(party, present)}
            if not through:
                # What could not run even in an empty cluster waits for a node, not a service.
                through = {party for party in parties if not self._fits(party, {})}
            if not through:
                return parties
            parties -= through

    def _present(self, parties: Iterable[Party], held: Mapping[int, Holding]) -> dict[int, Holding]:
        return {number: held[number] for number in self._kept_by(parties) & held.keys()}

    def _kept_by(self, parties: Iterable[Party]) -> set[int]:
        kept = set[int]().union(*(party.demand.keeps for party in parties))
        return kept & self._cluster.services.users.keys()

    def _fits(
        self, party: Party, held: Mapping[int, Holding], changed: Demand | None = None
    ) -> bool:
        """`changed` is what one of its services is about to demand."""
        cluster = self._cluster
        absent = filter(None, map(cluster.services.job, sorted(party.services - held.keys())))
        demands = [cluster.submissions[job.number].demand_of(job) for job in absent]
        demands = [changed if changed and it.service == changed.service else it for it in demands]
        return self.together(held.values()).fit([*demands, party.demand])
