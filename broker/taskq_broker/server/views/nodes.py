"""Nodes and their GPUs as clients are shown them."""

from collections.abc import Iterable

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.time_limits import Limits, limits_for
from taskq_broker.model.bookings import Booking
from taskq_broker.model.callers import Caller
from taskq_broker.model.nodes import Node
from taskq_broker.model.suspects import GpuId
from taskq_broker.scheduler.room.capacity import Projection
from taskq_broker.server.views.bookings import booking_view
from taskq_broker.server.views.privacy import sees_all_of
from taskq_broker.server.views.warnings import gpu_warnings
from taskq_protocol.messages.nodes import UNCOUNTED, GpuInfo, NodeInfo
from taskq_protocol.messages.relays import BACKEND_TROUBLE
from taskq_protocol.values.units import MIB, format_duration


def node_view(cluster: Cluster, node: Node, viewer: Caller | None) -> NodeInfo:
    report, capacity = node.report, Projection(node).free_capacity()
    notice = report.notice
    if notice and not sees_all_of(cluster, viewer, node.relay.owner if node.relay else None):
        notice = BACKEND_TROUBLE
    message = report.problem or report.gpu_problem or notice or node.record.drained
    message = message or next((bar.why for bar in reversed(report.bars)), None)
    state = "unhealthy" if report.problem else "draining" if node.record.drained else "up"
    if not node.connected:
        state = "unreachable"
        message = f"silent for {format_duration(cluster.now.monotonic - node.heard_at)}"
    jobs = [tenant.job for tenant in node.tenants.values() if tenant.job]
    default, most = Limits() if node.relay else limits_for(cluster.config)
    return NodeInfo(
        name=node.shown_name,
        kind=node.relay.profile.kind if node.relay else "local",
        max_jobs=node.relay.profile.max_jobs if node.relay else None,
        state=state,
        message=message,
        cpus=report.cpus,
        cpus_free=capacity.cpus,
        memory_total_mib=report.memory // MIB,
        memory_free_mib=capacity.mem // MIB,
        resources=_counts(node, report.resources.items()),
        resources_free=_counts(node, capacity.resources),
        partitions=[] if node.relay else _partitions(cluster, node.name),
        default_partition=cluster.config.default_partition,
        default_time_seconds=default.seconds if default else None,
        max_time_seconds=most.seconds if most else None,
        driver=report.driver,
        version=report.version,
        container_runtimes=list(report.container_runtimes),
        gpus=[_gpu(cluster, node, gpu) for gpu in report.gpus],
        jobs={str(job.id): cluster.submissions[job.number].user for job in jobs},
        enforcement=list(report.enforcement),
        bookings=[booking_view(cluster, each) for each in node.bookings],
    )


def _partitions(cluster: Cluster, node: str) -> list[str]:
    return [name for name, its in cluster.config.partitions.items() if node in its or "ALL" in its]


def _counts(node: Node, counts: Iterable[tuple[str, int]]) -> dict[str, int | None]:
    return {name: None if node.report.resources[name] == UNCOUNTED else n for name, n in counts}


def _booking_of(cluster: Cluster, node: Node, gpu: GpuInfo) -> Booking | None:
    active = (each for each in node.bookings if each.start <= cluster.now.wall)
    return next((each for each in active if each.covers([gpu.index])), None)


def _gpu(cluster: Cluster, node: Node, reported: GpuInfo) -> GpuInfo:
    tenants = [node.tenants[key] for key in node.gpus_held.get(reported.uuid, ())]
    gpu = replace(
        reported,
        jobs=[str(tenant.job.id) for tenant in tenants if tenant.job],
        memory_reserved_mib=sum(each.allocation.mib_of(reported.uuid) or 0 for each in tenants)
        or None,
        warnings=list(map(str, gpu_warnings(cluster.config, node, reported))),
    )
    if suspect := cluster.suspects.closed.get(GpuId(node.name, gpu.uuid)):
        left = format_duration(max(1.0, suspect.until - cluster.now.monotonic))
        if gpu.uuid not in node.set_aside:
            gpu.warnings.append(f"some jobs fail on it at once, and are kept off it for {left}")
        elif gpu.state in ("free", "settling"):
            gpu.state = "unhealthy"
            gpu.message = f"{node.set_aside[gpu.uuid]}; it is tried again in {left}"
    held = "shared" if gpu.memory_reserved_mib else "allocated"
    drained = node.record.drained_gpus.get(gpu.uuid, node.record.drained)
    if not node.connected:  # what we last heard may be long out of date
        gpu.memory_used_mib = gpu.utilization = gpu.temperature = gpu.power_watts = None
        gpu.processes = []
        if gpu.state != "excluded":
            gpu.state, gpu.message = held if tenants else "unhealthy", "on an unreachable node"
    elif tenants and gpu.state != "unhealthy":
        gpu.state = held
    elif gpu.state == "free" and node.report.problem:
        gpu.state, gpu.message = "unhealthy", "on an unhealthy node"
    elif gpu.state == "free" and drained:
        gpu.state, gpu.message = "draining", drained
    elif gpu.state == "free" and (booking := _booking_of(cluster, node, gpu)):
        gpu.state, gpu.message = "booked", f"booked for {booking.holder}"
    return gpu
