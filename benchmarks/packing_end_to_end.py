"""Checks packing.py: one seed of the same offers, as real submits to the broker's whole scheduler.

Usage: python -m benchmarks.packing_end_to_end NODES.csv TASKS.csv
"""

import sys
from contextlib import closing
from pathlib import Path

from benchmarks import packing
from benchmarks.servers import scratch
from taskq_broker.core import attempts, membership
from taskq_broker.core.cluster import Caller, Cluster, Instant
from taskq_broker.core.submitting import on_submit
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from taskq_broker.scheduler.passes import schedule
from taskq_broker.scheduler.ranking import WHOLE
from taskq_protocol.attempts import Sync
from taskq_protocol.nodes import GpuInfo, NodeReport
from taskq_protocol.requests import Submit
from taskq_protocol.specs import JobSpec
from taskq_protocol.units import MIB


def allocate(cluster: Cluster, nodes: list[packing.Node], offers: list[packing.Task]) -> int:
    """taskq counts whole CPUs, so here each stands for a thousandth of one."""
    for number, node in enumerate(nodes):
        gpus = [
            GpuInfo(
                index=n,
                uuid=f"{number}-{n}",
                model=node.model,
                state="free",
                memory_total_mib=32 * WHOLE,
            )
            for n in range(len(node.gpus))
        ]
        report = NodeReport(cpus=node.cpu_milli, memory=node.memory_mib * MIB, gpus=gpus)
        membership.on_sync(cluster, f"node{number}", Sync("boot", report, []))
    allocated = 0
    for task in offers:
        request = Submit(spec=_spec(task), environment={}, wait_for_node=True)
        job = cluster.submissions[int(on_submit(cluster, Caller("user"), request).id)].jobs[None]
        schedule(cluster)
        if job.attempt:
            allocated += task.gpu_milli
        else:
            attempts.cancel(cluster, job, "user")
    return allocated


def _spec(task: packing.Task) -> JobSpec:
    return JobSpec(
        command=("true",),
        name="task",
        cwd="/",
        gpus=task.gpus,
        gpu_fraction=task.share / WHOLE if 0 < task.share < WHOLE else None,
        gpu_models=tuple(sorted(task.models or ())),
        cpus=task.cpu_milli,
        mem=task.memory_mib * MIB or None,
    )


def main(nodes_path: str, tasks_path: str) -> None:
    nodes, tasks = packing.read_trace(Path(nodes_path), Path(tasks_path))
    capacity = sum(sum(node.gpus) for node in nodes)
    offers = packing.draw_offers(tasks, capacity, packing.FIRST_SEED)
    print(f"ranking alone: {100 * packing.allocate(nodes, offers) / capacity:.2f}%")
    with scratch() as folder, closing(open_database(folder / "ledger.db")) as db:
        cluster = Cluster(Ledger(db, folder), Instant(0, 0), "epoch", 0, lambda user: False)
        print(f"whole scheduler: {100 * allocate(cluster, nodes, offers) / capacity:.2f}%")


if __name__ == "__main__":
    main(*sys.argv[1:])
