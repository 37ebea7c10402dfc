"""Stopping services whose users a limit keeps waiting, since they would hold GPUs for nobody."""

from taskq_broker.core import stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.scheduler.serving import idled_by
from taskq_protocol.values.ids import JobId


def stop_them(cluster: Cluster) -> None:
    """Each waits again, and starts when one of its users could."""
    services = cluster.services
    if cluster.now.monotonic < services.next_look:
        return
    for number, job in list(services.unfinished.items()):
        attempt = services.under_way(number)
        if attempt and attempt.gpus and (user := idled_by(cluster.scheduler, number)):
            stopping.give_way(cluster, job, attempt, JobId(user.number))
