"""Who a request is from."""

from typing import NamedTuple

from taskq_broker.model.nodes import Node
from taskq_protocol.host.accounts import actor_name


class Caller(NamedTuple):
    user: str
    admin: bool = False
    key: str | None = None  # the one that the call came with, over TCP
    vouched_by: str | None = None  # the node that forwarded it
    sudo_uid: int | None = None

    @property
    def actor(self) -> str:
        """Whom events and messages name."""
        return actor_name(self.user, self.sudo_uid)

    def is_on(self, node: Node) -> bool:
        return node.name == self.vouched_by if self.key else node.report.beside_broker
