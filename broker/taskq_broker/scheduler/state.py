"""The scheduler's own state: its indexes of jobs and nodes, and what it has learned."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.policy import Policy
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.budgets import Budgets
from taskq_broker.scheduler.cluster_view import ClusterView
from taskq_broker.scheduler.deadlocks import Deadlocks
from taskq_broker.scheduler.packing.ranking import Packer
from taskq_broker.scheduler.plan import Plan
from taskq_broker.scheduler.queue.backlog import Backlog
from taskq_broker.scheduler.queue.fair_share import FairShare
from taskq_broker.scheduler.queue.families import Families
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.relaying import names_machines
from taskq_broker.scheduler.reservation import NEVER, Reservation, SavedReservation
from taskq_broker.scheduler.room.fleet import Fleet
from taskq_broker.scheduler.room.placing import learn
from taskq_broker.scheduler.run_times import RunTime, RunTimes
from taskq_broker.scheduler.sending_ahead import Streak
from taskq_protocol.values.ids import JobId


class Scheduler:
    """The core tells it of each change. `passes` decides from it, and `explaining` reads it."""

    def __init__(self, cluster: ClusterView, policy: Policy, run_times: RunTimes) -> None:
        self.cluster = cluster
        self.backlog = Backlog()
        self.families = Families(self.backlog.queues)
        self.fleet = Fleet()
        self.policy = policy
        self.plan = Plan()
        self.deadlocks = Deadlocks(cluster, self.fleet, policy)
        self.packer = Packer()
        self.fair_share = FairShare()
        self.budgets = Budgets(cluster, run_times)
        self.run_times = run_times
        self.streak = Streak()
        self.needs_pass = True
        self.passes = 0
        self.review_at = NEVER  # when time alone may let a job pass the reservation
        self._changed_nodes: dict[str, None] = {}
        self._leaving: dict[object, set[JobId]] = {}  # by the piece of work that named them

    def set_policy(self, policy: Policy) -> None:
        self.policy = self.deadlocks.policy = policy

    def resume_reservation(self, saved: SavedReservation) -> None:
        """If its job still waits."""
        submission = self.cluster.submissions.get(saved.job.number)
        job = submission.jobs.get(saved.job.task) if submission else None
        if job and (demand := self.queued(entry := QueueEntry.of(job))):
            self.plan.reservation = Reservation(entry, demand, self.families.front(demand.user))
            self.plan.reservation.take_up(saved)

    def job(self, entry: QueueEntry) -> Job:
        return self.cluster.submissions[entry.number].jobs[entry.task]

    def queued(self, entry: QueueEntry) -> Demand | None:
        """What the job demands, if it still has that place in the queue."""
        if not (submission := self.cluster.submissions.get(entry.number)):
            return None
        demand = submission.demand_of(submission.jobs[entry.task])
        return demand if entry in self.backlog.queues.get(demand, ()) else None

    def run_time(self, entry: QueueEntry) -> RunTime:
        return self.run_times.of(self.cluster.submissions[entry.number], self.job(entry))

    def learn(self, demand: Demand, count: int) -> None:
        """So many jobs were submitted, and later ones are expected to be like them."""
        if names_machines(self.cluster, demand):
            learn(self.packer, demand, count, self.fleet.gpus)

    def charge(self, submission: Submission, job: Job, attempt: Attempt | None, sign: int) -> None:
        """An attempt begins (`sign` 1) or ends (-1)."""
        if attempt and not attempt.relayed:
            spec = submission.spec_of(job)
            cpus, project = spec.cpus * len(attempt.placements), spec.project
            quota, now = not attempt.preemptible, self.cluster.now.wall
            self.fair_share.charge(submission.user, project, attempt.gpus, cpus, sign, quota, now)
            if project and attempt.gpus:
                self.budgets.charge(project, job, attempt, sign)
            for placement in attempt.placements:  # what waits for the quota may now fit
                self.node_changed(placement.node)

    @contextmanager
    def passing_over(self, ids: Iterable[JobId]) -> Iterator[None]:
        """These jobs and arrays are being taken out of the queue, so none starts meanwhile."""
        work, passes = object(), self.passes
        self._leaving[work] = set(ids)
        try:
            yield
        finally:
            del self._leaving[work]
            if self.passes != passes:  # others may have stood behind them
                self.reconsider()

    def is_leaving(self, entry: QueueEntry) -> bool:
        return any(entry.id in ids or entry.id.whole in ids for ids in self._leaving.values())

    def reconsider(self) -> None:
        """Jobs that did not fit may now, though no node has changed."""
        self.review_at, self.needs_pass = -NEVER, True

    def node_changed(self, name: str) -> None:
        """What the node could take now has changed."""
        self._changed_nodes[name] = None
        self.needs_pass = True

    def node_resized(self, name: str) -> None:
        """The node has come or gone, or what it has in all has changed."""
        self.fleet.measure(name, self.cluster.nodes.get(name))
        self.node_changed(name)

    def refresh_fleet(self) -> bool:
        """Brings the index of nodes up to date, and says whether any had changed."""
        changed, self._changed_nodes = self._changed_nodes, {}
        for name in changed:
            node = self.cluster.nodes.get(name)
            if not (node and node.relay):
                self.fleet.update(name, node, self.cluster.now.wall)
        return bool(changed)
