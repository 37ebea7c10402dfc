"""One scheduling pass. It costs by distinct demands, not by the length of the queue."""

import heapq

from taskq_broker.core.attempts import dispatch
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.jobs import Placement
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.filtering import free_gpus, mismatch, shortage
from taskq_broker.scheduler.reservation import reserve, withheld
from taskq_protocol.attempts import Allocation


def schedule(cluster: Cluster) -> None:
    cluster.settle()
    if not cluster.needs_pass:
        return
    cluster.reservation = None
    queues = cluster.backlog.queues
    heads = sorted((queue[0], demand) for demand, queue in queues.items())
    while heads:
        ticket, demand = heapq.heappop(heads)
        job = cluster.submissions[ticket.number].jobs[ticket.task]
        if placement := _place(cluster, demand):
            dispatch(cluster, job, [placement])
            if demand in queues:
                heapq.heappush(heads, (queues[demand][0], demand))
        elif cluster.reservation is None:
            cluster.reservation = reserve(job.id, demand, cluster.nodes.values())
    cluster.needs_pass = False


def _place(cluster: Cluster, demand: Demand) -> Placement | None:
    """On the preferred node, then on the one that is left with the fewest free GPUs."""
    fitting = [
        node
        for node in cluster.nodes.values()
        if not shortage(demand, node, withheld(cluster.reservation, node))
        and not mismatch(demand, node)
    ]
    if not fitting:
        return None
    node = min(
        fitting,
        key=lambda node: (demand.preference(node.name), sum(map(node.is_free, node.report.gpus))),
    )
    assert node.boot is not None
    gpus = free_gpus(demand, node, withheld(cluster.reservation, node))[: demand.gpus]
    return Placement(
        node=node.name,
        boot=node.boot,
        allocation=Allocation(tuple(gpu.uuid for gpu in gpus), demand.cpus, demand.mem),
        gpu_indices=tuple(gpu.index for gpu in gpus),
    )
