"""Having the broker read its config.toml again, and then each node its own."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct

from taskq.connection import Connection
from taskq_protocol.errors import TaskqError
from taskq_protocol.messages.administration import Reconfigured, Reload, ReloadNode, SettingChange
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.requests import ListNodes, NodeList

_AT_ONCE = 6  # the broker lets a user have eight questions open


class NodeReload(Struct, kw_only=True):
    node: str
    state: str  # reloaded, failed or unreachable
    applied: list[SettingChange] = []
    need_restart: list[SettingChange] = []
    message: str | None = None  # why it failed


class ReloadReport(Struct):
    broker: Reconfigured
    nodes: list[NodeReload]


def reload(connection: Connection) -> ReloadReport:
    """The nodes are listed first, so that nothing raises once the broker has changed."""
    nodes = [it for it in connection.call(ListNodes(), NodeList).nodes if it.kind == "local"]
    broker = connection.call(Reload(), Reconfigured)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return ReloadReport(broker, list(pool.map(partial(_reload_node, connection), nodes)))


def _reload_node(connection: Connection, node: NodeInfo) -> NodeReload:
    if node.state == "unreachable":
        return NodeReload(node=node.name, state="unreachable")
    try:
        done = connection.call(ReloadNode(node.name), Reconfigured)
    except TaskqError as error:
        return NodeReload(node=node.name, state="failed", message=str(error))
    return NodeReload(
        node=node.name, state="reloaded", applied=done.applied, need_restart=done.need_restart
    )
