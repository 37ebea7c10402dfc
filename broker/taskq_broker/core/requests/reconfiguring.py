"""The one way in which a running broker takes new settings.

Most keys are read from `cluster.settings` where they are used. This brings the rest into line.
"""

from msgspec.structs import replace

from taskq_broker.core import adjusting
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.policy import Policy
from taskq_protocol.host.config import Config
from taskq_protocol.host.config_changes import outcome
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import Reconfigured

SECTIONS = frozenset(Config.__struct_fields__) - {"agent"}
FIXED = frozenset({"broker.listen", "broker.ledger"})


def on_reload(cluster: Cluster, read: Config, by: str | None) -> Reconfigured:
    """`by` is None for a signal, whose sender is not known."""
    result = outcome(cluster.settings, read, SECTIONS, FIXED)
    # What stays in force is kept, so that each reload names it until there has been a restart.
    kept = replace(read.broker, listen=cluster.config.listen, ledger=cluster.config.ledger)
    settings = replace(read, broker=kept)
    reconfigure(cluster, settings)
    cluster.record(events.Reloaded(by, {each.key: each.new for each in result.applied}))
    return result


def reconfigure(cluster: Cluster, settings: Config) -> None:
    before = cluster.config
    cluster.settings, cluster.config = settings, settings.broker
    cluster.services.linger = cluster.config.service_linger
    cluster.scheduler.set_policy(Policy(settings))
    cluster.services.next_look = cluster.now.monotonic
    if cluster.config.admins != before.admins:
        adjusting.confine_anew(cluster)
    cluster.scheduler.reconsider()
