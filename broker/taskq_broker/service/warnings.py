"""What is amiss on a GPU, for `nodes` and for the jobs concerned."""

from collections.abc import Iterator
from typing import NamedTuple

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.jobs import Job
from taskq_broker.core.nodes import Node
from taskq_protocol.nodes import GpuInfo
from taskq_protocol.units import MIB, format_size


class JobWarning(NamedTuple):
    job: str
    text: str  # reads on from "job 12 "

    @property
    def on_gpu(self) -> str:
        return f"job {self.job} {self.text}"


def gpu_warnings(node: Node, gpu: GpuInfo) -> Iterator[JobWarning]:
    if not node.connected:
        return
    for key in node.gpus_held.get(gpu.uuid, ()):
        allocation, job, _ = node.tenants[key]
        share = allocation.mib_of(gpu.uuid)
        if job and share and gpu.memory_total_mib and (used := gpu.memory_of(str(job.id))) > share:
            yield JobWarning(
                str(job.id),
                f"uses {format_size(used * MIB)} of GPU {gpu.label}, "
                f"which exceeds its share of {format_size(share * MIB)}",
            )


def job_warnings(cluster: Cluster, job: Job) -> list[str]:
    placements = job.attempt.placements if job.attempt else ()
    nodes = [cluster.nodes[placement.node] for placement in placements if not placement.released]
    return [
        warning.text
        for node in nodes
        for gpu in node.report.gpus
        for warning in gpu_warnings(node, gpu)
        if warning.job == str(job.id)
    ]
