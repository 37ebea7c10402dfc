"""What a service and its users must pass to be queued, or changed."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.service_wording import out_of_reach
from taskq_broker.model.demand import Demand
from taskq_broker.model.dependencies import Edge, services_among
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.relaying import named_relays
from taskq_protocol import limits
from taskq_protocol.errors import Refused
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.units import counted, format_size

_MOST_FOLLOWED = 2000


class ServiceChecks:
    """Good for one step of a request. `new` has the submissions that come with it."""

    def __init__(self, cluster: Cluster, new: Mapping[int, Submission] | None = None) -> None:
        self._cluster, self._new = cluster, new or {}
        self._new_users = Counter(number for each in self._new.values() for number in each.needs)
        self._fitting: set[tuple[Demand, ...]] = set()

    def check_user(
        self, user: str, edges: Sequence[Edge], demands: Collection[Demand], *, fit: bool
    ) -> None:
        needs = services_among(edges)
        if len(needs) > limits.SERVICES_A_JOB:
            raise Refused(f"a job may need at most {limits.SERVICES_A_JOB} services")
        for edge in (edge for edge in edges if edge.kind == "needs"):
            self._check_target(user, edge.target)
        self.refuse_waiting_for_its_end(needs, edges)
        beside = self._cluster.services.confinement(needs)
        for demand in (each._replace(needs=needs, beside=()) for each in demands):
            self.check_demand(demand, fit=fit)
            confined = demand._replace(beside=beside)
            if beside and self._cluster.scheduler.deadlocks.is_shut_out(confined):
                raise Refused(out_of_reach(beside))

    def check_demand(
        self, demand: Demand, *, fit: bool, changed: Mapping[int, Demand] | None = None
    ) -> None:
        """Of a user. `changed` has what services are about to ask for."""
        if relays := named_relays(self._cluster, demand):
            raise Refused(
                f"a job on the relay {relays[0].shown_name} cannot use --needs",
                "leave it out of --on: only nodes are known to reach a service",
            )
        services = {each.number: _demand(each) for each in self._services(demand.needs)}
        services |= {n: it for n, it in (changed or {}).items() if n in services}
        party = (*services.values(), demand._replace(beside=()))
        if party in self._fitting:
            return
        together = self._cluster.scheduler.deadlocks.together()
        names = " and ".join(f"job {n} ({_describe(it)})" for n, it in services.items())
        pair = f"a job of {_describe(demand)} could never run beside its service, {names}"
        if quota := together.quota_exceeded(party):
            raise Refused(f"{pair}: {quota.rule}", "ask for fewer")
        if fit and not together.fit(party):
            raise Refused(
                f"{pair}: the nodes that they may use have no room for both",
                "ask for less, or use --wait-for-node to queue it anyway",
            )
        self._fitting.add(party)

    def check_change(self, submission: Submission, demand: Demand, *, fit: bool) -> None:
        """A service or a user is to ask for this instead."""
        if submission.needs:
            self.check_demand(demand, fit=fit)
        users = list(self._cluster.services.users.get(submission.number, ()))
        for user in filter(None, map(self._cluster.submissions.get, users)):
            users += self._cluster.services.users.get(user.number, set()).difference(users)
            for each in user.unfinished_demands():
                self.check_demand(each, fit=fit, changed={submission.number: demand})

    def _check_target(self, user: str, id: JobId) -> None:
        cluster = self._cluster
        target = self._new.get(id.number) or cluster.look_up(id.number)
        if not (target and target.spec.service):
            raise Refused(
                f"--needs: job {id} is not a service",
                "submit it with --service, or wait for it with --after or --after-start",
            )
        if target.user != user:
            raise Refused(
                f"--needs: job {id} is {target.user}'s service, and only their jobs can need it",
                "start one of your own",
            )
        if not target.tally.unfinished:
            raise Refused(f"--needs: job {id} has ended", f"start it again with `taskq retry {id}`")
        job = target.jobs[None]
        if job.cancelled_by or (job.attempt and job.attempt.retired):
            raise Refused(f"--needs: job {id} is stopping", f"once it has, run `taskq retry {id}`")
        users = len(cluster.services.users.get(id.number, ())) + self._new_users[id.number]
        if users > limits.USERS_A_SERVICE:
            raise Refused(
                f"a service may have at most {limits.USERS_A_SERVICE:,} unfinished users",
                "submit them as an array, which counts as one",
            )

    def refuse_waiting_for_its_end(self, needs: Iterable[int], edges: Sequence[Edge]) -> None:
        """To wait for a service to end is to wait for its users."""
        services = {each.number for each in self._services(needs)}
        reached = [(edge.target.number, edge.awaits_an_end) for edge in edges[:_MOST_FOLLOWED]]
        seen = set(reached)
        for number, by_its_end in reached:
            if by_its_end and number in services:
                raise Refused(
                    f"job {number} would wait for this job to end, and this job for it",
                    "a service ends after its users; leave out one of the dependencies",
                )
            if len(seen) < _MOST_FOLLOWED and (job := self._find(number)) and job.tally.unfinished:
                users = self._cluster.services.users.get(number, ()) if by_its_end else ()
                more = {(edge.target.number, edge.awaits_an_end) for edge in job.template.edges}
                reached += (more := more.union((each, True) for each in users) - seen)
                seen |= more

    def _services(self, needs: Iterable[int]) -> list[Submission]:
        """With those that they need."""
        numbers, found = list(needs), []
        for number in numbers:
            if (service := self._find(number)) and service.tally.unfinished:
                found.append(service)
                numbers += [each for each in service.needs if each not in numbers]
            if len(found) > limits.SERVICES_A_JOB:
                raise Refused(f"a job may need at most {limits.SERVICES_A_JOB} services in all")
        return found

    def _find(self, number: int) -> Submission | None:
        return self._new.get(number) or self._cluster.submissions.get(number)


def _demand(service: Submission) -> Demand:
    job = service.jobs[None]
    return service.demand_with(job, service.spec_of(job))._replace(
        beside=(), unfit_nodes=tuple(job.unfit_nodes.items())
    )


def _describe(demand: Demand) -> str:
    parts = [
        demand.gpus and counted(demand.gpu_fraction or demand.gpus, "GPU"),
        demand.cpus and counted(demand.cpus, "CPU"),
        demand.mem and format_size(demand.mem),
        *(f"{count} of {name}" for name, count in demand.resources),
    ]
    text = ", ".join(part for part in parts if part) or "no size"
    return f"{text} on each of {demand.nodes} nodes" if demand.nodes > 1 else text
