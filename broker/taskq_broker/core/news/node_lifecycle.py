"""Nodes coming, reporting and falling silent."""

from msgspec.structs import replace

from taskq_broker.core import adjusting, clock_jumps, services, stopping, time_limits
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.launching import launch_order
from taskq_broker.core.news import attempts, silence
from taskq_broker.core.node_events import READINGS, is_only_readings
from taskq_broker.model.nodes import Node, NodeRecord, Tenant
from taskq_protocol.messages import events
from taskq_protocol.messages.attempts import (
    Ended,
    Forget,
    Go,
    HandedBack,
    Launch,
    Order,
    Outcome,
    Progress,
    Ready,
    SetTimeLimit,
    Started,
    Sync,
)
from taskq_protocol.messages.nodes import Bar, GpuInfo, NodeReport
from taskq_protocol.messages.reasons import EndReason


def on_sync(cluster: Cluster, name: str, sync: Sync) -> None:
    """Brings the broker and an agent to one view, from all that each of them holds."""
    if not (node := cluster.nodes.get(name)):
        node = cluster.add_node(NodeRecord(name=name, report=sync.report))
        time_limits.on_new_node(cluster, name)
    silence.take_back_undelivered(cluster, node)
    report = _with_known_gpus(node, sync.report)
    with cluster.editing_node(node, events.NodeUp(name, len(report.gpus))):
        node.boot, node.record.report = sync.boot, report
    _follow_bars(cluster, name, report.bars)
    cluster.orders.pop(name, None)

    held = {each.key for each in sync.held}
    for key in [key for key in node.tenants if key not in held]:
        _on_missing(cluster, node, key, never_started=_never_started(node, sync, key))
    for each in sync.held:
        if each.key not in node.tenants:
            node.admit(each.key, Tenant(each.allocation))
        if each.relayed:
            attempts.on_relayed(cluster, node, each.relayed)
        if each.progress:
            on_progress(cluster, node, each.progress)
        if each.probed:
            services.on_probed(cluster, node, each.probed)
        if each.key in node.tenants:
            _repeat_orders(cluster, node, each.key)


def on_progress(cluster: Cluster, node: Node, news: Progress) -> None:
    clock_jumps.on_progress(cluster, node, news)
    if isinstance(news, Ready):
        attempts.on_ready(cluster, node, news)
        return
    if isinstance(news, Started):
        attempts.on_started(cluster, node, news)
        return
    if isinstance(news, Ended):
        tenant = node.tenants.get(news.key)
        attempts.on_ended(cluster, node, news)
        if tenant and tenant.job and tenant.attempt:
            silence.honour_late_success(cluster, tenant.job, tenant.attempt)
    else:
        attempts.on_handed_back(cluster, node, news)
    cluster.order(node.name, Forget(news.key))


def on_report(cluster: Cluster, node: Node, report: NodeReport) -> None:
    if is_only_readings(node, report):
        node.record.report = report
        return
    with cluster.editing_node(node):
        node.record.report = _with_known_gpus(node, report)
    _follow_bars(cluster, node.name, report.bars)


def note_unsent(cluster: Cluster, name: str, unsent: list[Order]) -> None:
    """A session is over. What it never carried cannot have started, and need not wait for it."""
    orders = (*unsent, *cluster.orders.pop(name, ()))
    cluster.nodes[name].undelivered += [each.key for each in orders if isinstance(each, Launch)]


def on_disconnected(cluster: Cluster, node: Node, why: str) -> None:
    if node.connected:
        with cluster.editing_node(node, events.NodeUnreachable(node.name, why)):
            node.boot = None


def remove(cluster: Cluster, node: Node, why: str) -> int:
    """Forgets a node and its relays for good, and returns how many attempts are lost."""
    relays = [each for each in cluster.nodes.values() if each.relay and each.host == node.name]
    node.boot = None
    lost = sum(1 for _, job, attempt in node.tenants.values() if job and attempt is job.attempt)
    outcome = Outcome(EndReason.LOST, why)
    for key in list(node.tenants):
        attempts.on_ended(cluster, node, Ended(key=key, outcome=outcome))
    cluster.remove_node(node)
    _follow_bars(cluster, node.name, ())
    return lost + sum(remove(cluster, relay, why) for relay in relays)


def _follow_bars(cluster: Cluster, node: str, bars: tuple[Bar, ...]) -> None:
    users = cluster.bars.replace(node, bars)
    for each in cluster.submissions.values() if users else ():
        had = each.circumstances.bars
        if each.user in users and had != cluster.bars.on(each.user, each.number):
            adjusting.bar_anew(cluster, each)


def _never_started(node: Node, sync: Sync, key: str) -> bool:
    """An agent's farewell holds only while it has had no later session."""
    farewell = sync.farewell
    return bool(farewell and farewell.session == node.record.session and key not in farewell.keys)


def _on_missing(cluster: Cluster, node: Node, key: str, *, never_started: bool) -> None:
    """The broker counts on an attempt that the agent does not have."""
    _, job, attempt = node.tenants[key]
    if job is None or attempt is None:
        node.evict(key)
        return
    placement = attempt.placement_on(node.name)
    same_boot = placement.boot == node.boot
    if not (same_boot or never_started) or placement.started or placement.may_have_run:
        why = (
            f"{node.shown_name} has no record of it: the machine restarted, or its state was wiped"
        )
        attempts.on_ended(cluster, node, Ended(key=key, outcome=Outcome(EndReason.LOST, why)))
    elif same_boot and attempt is job.attempt and not job.stopping:
        cluster.order(node.name, launch_order(cluster, job, attempt, placement))
    else:
        attempts.on_handed_back(cluster, node, HandedBack(key, "it never arrived"))


def _repeat_orders(cluster: Cluster, node: Node, key: str) -> None:
    _, job, attempt = node.tenants[key]
    if job is None or attempt is None:
        cluster.record(events.UnknownAttemptFound(node.name, key))
    elif attempt is not job.attempt or job.stopping:
        if (placement := attempt.placement_on(node.name)).gone:  # it is not, after all
            with cluster.editing(job):
                placement.gone = False
        cluster.order(node.name, stopping.stop_order(attempt))
    else:
        if job.limit_in_force is not None:
            cluster.order(node.name, SetTimeLimit(key, job.limit_in_force))
        if len(attempt.placements) > 1 and attempt.committed:
            cluster.order(node.name, Go(key))
    if attempt and node.name == attempt.placements[0].node:
        for signal in attempt.signals:
            cluster.order(node.name, signal)


def _with_known_gpus(node: Node, report: NodeReport) -> NodeReport:
    """GPUs that the driver does not show for now are still the node's."""
    if report.gpus or not (report.gpu_problem or report.probing):
        return report
    why = report.gpu_problem or "the driver has not answered yet"
    return replace(report, gpus=[_out_of_sight(gpu, why) for gpu in node.report.gpus])


def _out_of_sight(gpu: GpuInfo, why: str) -> GpuInfo:
    known = replace(gpu, processes=[], **dict.fromkeys(READINGS))
    excluded = gpu.state == "excluded"
    return known if excluded else replace(known, state="unhealthy", message=f"unhealthy: {why}")
