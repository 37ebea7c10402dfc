"""`/metrics`, for Prometheus."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from taskq import GpuInfo, NodeInfo, ProjectInfo, TaskqError
from taskq.text import printable
from taskq_cli.web.source import Snapshot, Source
from taskq_protocol.values.units import MIB

_HELP = {
    "broker_up": "Whether the broker answers.",
    "head_up": "Whether the head's broker leads, or stands by and could lead.",
    "head_leader": "Whether it leads.",
    "term": "The number of the present leadership.",
    "jobs": "Unfinished jobs, with each task of an array counted.",
    "gpus": "GPUs in each state.",
    "user_gpus": "GPUs on which the user has a job.",
    "project_gpus": "GPUs that the project's ordinary jobs hold.",
    "project_preemptible_gpus": "GPUs that its preemptible jobs hold.",
    "project_guaranteed_gpus": "GPUs that it is guaranteed.",
    "project_max_gpus": "The most GPUs that its ordinary jobs may hold.",
    "project_budget_gpu_seconds": "Its budget for a month.",
    "project_used_gpu_seconds": "What it has used this month.",
    "node_up": "Whether the node or relay is reachable.",
    "node_draining": "Whether the node was drained.",
    "node_unhealthy": "Whether a fault of its own keeps the node from taking jobs.",
    "node_bookings": "Bookings of the node or its GPUs, if it has any: in force, and to come.",
    "node_jobs": "Jobs on the node.",
    "node_cpus": "CPUs that jobs may reserve.",
    "node_cpus_free": "CPUs that no job has reserved.",
    "node_memory_total_bytes": "Memory that jobs may reserve.",
    "node_memory_free_bytes": "Memory that no job has reserved.",
    "gpu_info": "Always 1, with the GPU's UUID, model and state.",
    "gpu_jobs": "Jobs that hold the GPU.",
    "gpu_warnings": "Warnings about the GPU.",
    "gpu_utilization_ratio": "The GPU's load, from 0 to 1.",
    "gpu_memory_used_bytes": "GPU memory in use.",
    "gpu_memory_total_bytes": "The GPU's memory.",
    "gpu_temperature_celsius": "The GPU's temperature.",
    "gpu_power_watts": "The GPU's power draw.",
}
# These have a series even at zero, so that a graph or an alert does not lose them.
_GPU_STATES = (
    *("free", "allocated", "shared", "settling", "foreign"),
    *("unhealthy", "excluded", "draining", "booked"),
)

_Sample = tuple[str, dict[str, str], float | None]


class QueueCollector(Collector):
    def __init__(self, source: Source) -> None:
        self._source = source

    def collect(self) -> Iterator[Metric]:
        try:
            samples = _samples(self._source.snapshot().value)
            samples = chain(samples, *map(_project_samples, self._source.projects()))
        except TaskqError:
            samples = iter([("broker_up", {}, 0)])
        families: dict[str, Metric] = {}
        for name, labels, value in samples:
            if value is not None:
                if name not in families:
                    families[name] = GaugeMetricFamily(f"taskq_{name}", _HELP[name])
                text = {label: printable(each) for label, each in labels.items()}
                families[name].add_sample(f"taskq_{name}", text, value)
        return iter(families.values())


def _samples(snapshot: Snapshot) -> Iterator[_Sample]:
    broker, nodes = snapshot
    yield "broker_up", {}, 1
    yield "jobs", {"state": "pending"}, broker.pending
    yield "jobs", {"state": "running"}, broker.running
    for head in broker.heads:
        labels = {"head": head.name, "address": head.address or ""}
        yield "head_up", labels, head.role != "down" and not head.message
        yield "head_leader", labels, head.role == "leader"
        yield "term", {}, head.term
    states = Counter(dict.fromkeys(_GPU_STATES, 0))
    users = Counter[str]()
    for node in nodes:
        yield from _node_samples(node)
        for gpu in node.gpus:
            yield from _gpu_samples(node, gpu)
            states[gpu.state] += 1
            for user in {node.jobs[id] for id in gpu.jobs}:
                users[user] += 1
    yield from (("gpus", {"state": state}, count) for state, count in states.items())
    yield from (("user_gpus", {"user": user}, count) for user, count in users.items())


def _project_samples(project: ProjectInfo) -> Iterator[_Sample]:
    labels = {"project": project.name}
    yield "project_gpus", labels, project.gpus_held
    yield "project_preemptible_gpus", labels, project.preemptible_gpus
    yield "project_guaranteed_gpus", labels, project.guaranteed_gpus
    yield "project_max_gpus", labels, project.max_gpus
    yield "project_budget_gpu_seconds", labels, project.gpu_hours and project.gpu_hours * 3600
    yield "project_used_gpu_seconds", labels, project.gpu_hours_used * 3600


def _node_samples(node: NodeInfo) -> Iterator[_Sample]:
    labels = {"node": node.name, "kind": node.kind}
    yield "node_up", labels, node.state != "unreachable"
    yield "node_draining", labels, node.state == "draining"
    yield "node_unhealthy", labels, node.state == "unhealthy"
    yield "node_jobs", labels, len(node.jobs)
    for state, active in (("active", True), ("upcoming", False)) if node.bookings else ():
        count = sum(each.active == active for each in node.bookings)
        yield "node_bookings", labels | {"state": state}, count
    if node.kind == "local":
        yield "node_cpus", labels, node.cpus
        yield "node_cpus_free", labels, node.cpus_free
        yield "node_memory_total_bytes", labels, node.memory_total_mib * MIB
        yield "node_memory_free_bytes", labels, node.memory_free_mib * MIB


def _gpu_samples(node: NodeInfo, gpu: GpuInfo) -> Iterator[_Sample]:
    labels = {"node": node.name, "gpu": gpu.label}
    yield "gpu_info", labels | {"uuid": gpu.uuid, "model": gpu.model or "", "state": gpu.state}, 1
    yield "gpu_jobs", labels, len(gpu.jobs)
    yield "gpu_warnings", labels, len(gpu.warnings)
    yield "gpu_utilization_ratio", labels, gpu.utilization and gpu.utilization / 100
    yield "gpu_memory_used_bytes", labels, gpu.memory_used_mib and gpu.memory_used_mib * MIB
    yield "gpu_memory_total_bytes", labels, gpu.memory_total_mib and gpu.memory_total_mib * MIB
    yield "gpu_temperature_celsius", labels, gpu.temperature
    yield "gpu_power_watts", labels, gpu.power_watts
