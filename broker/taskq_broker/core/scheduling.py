"""Running the scheduler, and acting on what it decides."""

from typing import NamedTuple

from taskq_broker.core import (
    beginning,
    blocking,
    booked_room,
    dispatching,
    idled_services,
    services,
    singletons,
    stopping,
)
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import sick_gpus
from taskq_broker.core.requests import requeue_requests
from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node, Tenant
from taskq_broker.scheduler.passes.one_pass import run_pass
from taskq_broker.scheduler.room.placing import Spot


def schedule(cluster: Cluster) -> None:
    while id := cluster.pauses.first_over(cluster.now):
        job = cluster.submissions[id.number].jobs[id.task]
        with cluster.editing(job):
            job.retry_at = None
    requeue_requests.stop_those_overdue(cluster)
    beginning.let_in_those_due(cluster)
    booked_room.tend(cluster)
    sick_gpus.try_again(cluster)
    idled_services.stop_them(cluster)
    _settle(cluster)
    singletons.settle(cluster)
    if not cluster.standstill:
        run_pass(cluster.scheduler, _Dispatcher(cluster))
        cluster.save_scheduler()
        if cluster.services.changed:  # one may have been preempted, and its users must stop too
            _settle(cluster)


def _settle(cluster: Cluster) -> None:
    while True:
        services.settle(cluster)
        blocking.settle(cluster)
        if not cluster.services.changed:  # or a cascade has ended a service or a user
            return


class _Dispatcher(NamedTuple):
    cluster: Cluster

    def start(self, job: Job, demand: Demand, spots: list[Spot]) -> None:
        dispatching.dispatch(self.cluster, job, demand, spots)

    def relay(self, job: Job, demand: Demand, relay: Node) -> None:
        dispatching.dispatch_to_relay(self.cluster, job, demand, relay)

    def preempt(self, victim: Tenant, for_job: Job) -> None:
        stopping.preempt(self.cluster, victim, for_job)
