"""What the broker asks an agent on a user's behalf, and which agent it may ask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.node_wording import unknown_node
from taskq_broker.model.callers import Caller
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.relaying import distrust
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.messages.attempts import Answer, Ask
from taskq_protocol.messages.questions import Question
from taskq_protocol.wire import codec


@dataclass(frozen=True, slots=True)
class AgentQuestion:
    """What a command returns in place of a result. `conclude` makes one from the answer."""

    node: str
    question: Question
    answer_type: Any
    conclude: Callable[[Cluster, Any], object]

    patience: ClassVar[float] = 28.0

    def order(self, serial: int, caller: str) -> Ask:
        return Ask(serial, caller, self.question)

    def overdue(self) -> Refused:
        return Refused(f"the agent of {self.node} did not answer", "try again")

    def result(self, cluster: Cluster, answer: Answer) -> object:
        if answer.refusal:
            raise answer.refusal.error()
        return self.conclude(cluster, codec.convert(answer.result, self.answer_type))


def agent_for(cluster: Cluster, caller: Caller, name: str | None = None) -> Node:
    """The node named, or else the caller's machine, if its agent may act on the caller's word."""
    name = name or caller.vouched_by
    node = cluster.nodes.get(name) if name else _beside_broker(cluster, caller)
    if node is None or not node.connected:
        kind = NotReady if cluster.is_young else Refused
        if node:
            raise kind(f"the agent of {node.name} is unreachable", "see `taskq nodes`")
        if name:
            raise unknown_node(name, kind)
        raise kind("no agent runs on your machine", "name a node with --node")
    doubted = caller.vouched_by not in (None, node.name) and cluster.is_privileged(caller.user)
    if doubted and node.report.beside_broker:
        raise distrust(node.name, caller.user)
    return node


def _beside_broker(cluster: Cluster, caller: Caller) -> Node | None:
    if caller.key:  # a user who logged in from elsewhere
        return None
    return max(
        (node for node in cluster.nodes.values() if caller.is_on(node) and not node.relay),
        key=lambda node: (node.report.only_user in (None, caller.user), node.connected),
        default=None,
    )
