"""The jobs that are in a waiting job's way, and what idles meanwhile."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node
from taskq_broker.model.policy import account_of
from taskq_broker.scheduler.cluster_view import ClusterView
from taskq_broker.scheduler.passing import Passing
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.reservation import NEVER, Reservation
from taskq_broker.scheduler.room.booked import unbooked
from taskq_broker.scheduler.room.capacity import Projection
from taskq_broker.scheduler.room.clearing import clear, staying
from taskq_broker.scheduler.room.filtering import fitting_gpus, shortage, unavailability
from taskq_broker.scheduler.state import Scheduler

_MOST_NODES = 32


class Holdup:
    """What the reserved job waits for, as of one moment."""

    def __init__(self, scheduler: Scheduler, reservation: Reservation) -> None:
        self._scheduler, self.reservation = scheduler, reservation

    @cached_property
    def passing(self) -> Passing:
        return Passing(self._scheduler, self.reservation)

    @cached_property
    def jobs(self) -> list[Job]:
        attempts = self.reservation.in_the_way(self._scheduler.cluster.nodes)
        return _worst_first(node.tenants[key].job for node, key in attempts)

    @cached_property
    def idle_gpus(self) -> int:
        return sum(
            node.offers(gpu) and gpu.uuid not in node.gpus_held
            for node in self._nodes()
            for position, gpu in enumerate(node.report.gpus)
            if position in self.reservation.nodes[node.name].gpus
        )

    @cached_property
    def idle_cpus(self) -> int:
        """Those that it keeps from other jobs."""
        kept = self.reservation.nodes
        return sum(
            max(0, node.report.cpus - node.cpus_held - kept[node.name].slack.cpus)
            for node in self._nodes()
        )

    @property
    def likely_wait(self) -> float:
        """In seconds. It is infinite if neither a time limit nor the past tells."""
        promised = self.reservation.start_by - self._scheduler.cluster.now.wall
        return min(promised, self._most_time_left) if self.jobs else promised

    def only_fills_a_gap(self, job: Job) -> bool:
        """Whether it was let in while the reserved job waited, and should not be the last to go."""
        since = self._scheduler.cluster.submissions[self.reservation.entry.number].submitted_at
        is_late = job.attempt is not None and job.attempt.dispatched_at >= since
        return is_late and self._time_left(job) < self._most_time_left

    @cached_property
    def _most_time_left(self) -> float:
        return max(map(self._time_left, self.jobs))

    def _time_left(self, job: Job) -> float:
        cluster, attempt = self._scheduler.cluster, job.attempt
        if attempt is None or job.stopping:
            return 0.0
        run = self._scheduler.run_times.of(cluster.submissions[job.number], job)
        age = cluster.now.wall - (attempt.started_at or cluster.now.wall)
        if job.stated_limit and age >= run.longest:
            return job.stated_limit - age
        return run.left_after(age) if age < run.longest < NEVER else NEVER

    def _nodes(self) -> Iterator[Node]:
        nodes = map(self._scheduler.cluster.nodes.get, self.reservation.nodes)
        return (node for node in nodes if node and not unavailability(node))


def holding_room(demand: Demand, nodes: Iterable[Node], count: int, now: float) -> list[Job]:
    """Those whose end would let the demand start on the first `count` nodes where any would."""
    cleared = filter(None, (_to_leave(demand, node, now) for node in islice(nodes, _MOST_NODES)))
    return _worst_first(job for jobs in islice(cleared, count) for job in jobs)


def making_room(scheduler: Scheduler, entry: QueueEntry) -> list[Job]:
    """The preemptible jobs that are being stopped for it."""
    nodes = map(scheduler.cluster.nodes.get, scheduler.plan.preempting[entry])
    tenants = (node.tenants[key] for node in nodes if node for key in node.preemptible)
    return _worst_first(
        job for _, job, attempt in tenants if attempt and attempt.preempted_for == str(entry.id)
    )


def holding_quotas(cluster: ClusterView) -> dict[str, list[Job]]:
    """The jobs that count towards each account's."""
    tenants = (tenant for node in cluster.nodes.values() for tenant in node.tenants.values())
    by_account: dict[str, list[Job]] = {}
    for job in _worst_first(tenant.job for tenant in tenants):
        attempt = job.attempt
        if attempt and attempt.gpus and not (attempt.preemptible or attempt.relayed):
            submission = cluster.submissions[job.number]
            by_account.setdefault(submission.user, []).append(job)
            if project := submission.spec_of(job).project:
                by_account.setdefault(account_of(project), []).append(job)
    return by_account


def _to_leave(demand: Demand, node: Node, now: float) -> list[Job | None]:
    own = staying(demand, node)
    known = [key for key, tenant in node.tenants.items() if tenant.job and key not in own]
    emptied = unbooked(demand, node, Projection(node, known, settled=True).free_capacity(), now)
    if unavailability(node) or shortage(demand, node.name, emptied):
        return []
    known.sort(key=lambda key: node.stated_end_of(key, now))
    eligible = fitting_gpus(demand, node.name, emptied)
    leaving = clear(demand, Projection(node, settled=True), known, eligible).leaving
    return [node.tenants[key].job for key in leaving]


def _worst_first(jobs: Iterable[Job | None]) -> list[Job]:
    """Those without a time limit, and the oldest of them."""

    def rank(job: Job) -> tuple[bool, bool, float]:
        since = job.attempt and job.attempt.started_at
        return job.stopping, job.stated_limit is not None, since or NEVER

    return sorted({job.id: job for job in jobs if job}.values(), key=rank)
