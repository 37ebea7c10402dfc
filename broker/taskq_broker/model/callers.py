"""Who a request is from."""

from typing import NamedTuple

from taskq_broker.model.nodes import Node
from taskq_protocol.host.accounts import actor_name


class Caller(NamedTuple):
    user: str
    admin: bool = False
    key: str | None = None  # the one that the call came with, over TCP
    vouched_by: str | None = None  # the node that forwarded it
    sudoer: str | None = None
    via: str | None = None  # the leader's address, as whoever forwarded it has it
    head: str | None = None  # the address of the one that they are on
    elsewhere: frozenset[str] = frozenset()  # the nodes of the other heads

    @property
    def actor(self) -> str:
        """Whom events and messages name."""
        return actor_name(self.user, self.sudoer)

    def is_on(self, node: Node) -> bool:
        if self.key:
            return node.name == self.vouched_by
        return node.report.beside_broker and node.name not in self.elsewhere
