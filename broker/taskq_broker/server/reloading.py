"""`taskq reload`: the broker's own file, and passing the word on to an agent."""

from collections.abc import Callable

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.node_wording import unknown_node
from taskq_broker.core.requests import reconfiguring
from taskq_broker.model.callers import Caller
from taskq_broker.server.automatic_backups import AutomaticBackups
from taskq_broker.server.identities import Accounts
from taskq_broker.server.questions import AgentQuestion, agent_for
from taskq_protocol.errors import Refused
from taskq_protocol.host.config import Config
from taskq_protocol.host.config_changes import refuse_a_blank
from taskq_protocol.messages import events, features
from taskq_protocol.messages.administration import Reconfigured, ReloadNode
from taskq_protocol.messages.questions import ReloadConfig


class Settings:
    """Those in force, and the parts outside the cluster that go by them."""

    def __init__(
        self, first: Config, read: Callable[[], Config], backups: AutomaticBackups
    ) -> None:
        self.committed = first  # a reload whose round is rolled back has not happened
        self.accounts = Accounts(first.broker.admins)
        self._read, self._backups = read, backups

    def reload(self, cluster: Cluster, by: str | None) -> Reconfigured:
        read = self._read()
        refuse_a_blank(cluster.settings, read, reconfiguring.SECTIONS)
        self._spread(read)
        return reconfiguring.on_reload(cluster, read, by)

    def roll_back(self) -> Config:
        self._spread(self.committed)
        return self.committed

    def _spread(self, settings: Config) -> None:
        self.accounts.admins = settings.broker.admins
        self._backups.every = settings.broker.backup_every


def question_for(cluster: Cluster, caller: Caller, request: ReloadNode) -> AgentQuestion:
    node = agent_for(cluster, caller, request.node)
    if node.relay:
        raise unknown_node(request.node)
    if features.RELOAD not in node.report.features:
        raise Refused("its agent is too old to reload", "upgrade or restart it")

    def conclude(cluster: Cluster, result: Reconfigured) -> Reconfigured:
        changed = tuple(each.key for each in result.applied)
        cluster.record(events.NodeReloaded(request.node, caller.actor, changed))
        return result

    return AgentQuestion(node.name, ReloadConfig(), Reconfigured, conclude)
