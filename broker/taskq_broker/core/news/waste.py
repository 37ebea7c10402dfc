"""Ending jobs that leave a GPU idle or use one that is not theirs, if the config says so."""

from collections.abc import Iterator

from taskq_broker.core import stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.nodes import Node
from taskq_protocol.host.config import BrokerConfig
from taskq_protocol.messages.attempts import Measured
from taskq_protocol.values.units import format_duration


def on_measured(cluster: Cluster, node: Node, news: Measured) -> None:
    """The figures stay in memory: they come every few seconds, and the last come with the end."""
    if news.key not in node.tenants:
        return
    node.measured[news.key] = news
    _, job, attempt = node.tenants[news.key]
    if job is None or attempt is not job.attempt or job.stopping:
        return
    if (limit := cluster.config.warn_idle_after) and cluster.submissions[job.number].spec.notify:
        spell = min((each for each in news.idle.values() if each >= limit), default=None)
        if spell is not None:
            cluster.milestones[job.number, "idle"] = job, cluster.clock.now - spell
    if offence := next(_offences(cluster.config, node, news), None):
        stopping.cancel(cluster, job, "taskq", waste=offence)


def _offences(config: BrokerConfig, node: Node, news: Measured) -> Iterator[str]:
    rules = (
        (news.idle, config.end_idle_after, "it left {} idle for {} (end_idle_after)"),
        (
            news.straying,
            config.end_straying_after,
            "it used {}, which it was not given, for {} (end_straying_after)",
        ),
    )
    for streaks, limit, wording in rules:
        for gpu in node.report.gpus if limit else ():
            if limit and streaks.get(gpu.uuid, 0.0) >= limit:
                yield wording.format(f"GPU {gpu.label} of {node.name}", format_duration(limit))
