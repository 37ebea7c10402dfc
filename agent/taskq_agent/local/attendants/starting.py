"""Starting attendants. None needs the agent afterwards."""

from collections.abc import Callable, Sequence

from taskq_agent.account import Account
from taskq_agent.children import Child
from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.loop import Loop
from taskq_protocol.messages.streams import Attend
from taskq_protocol.wire.codec import pack


class Attendants:
    def __init__(self, loop: Loop, broker: Callable[[], str], node: str) -> None:
        self._loop, self._broker, self._node = loop, broker, node

    def start(
        self,
        account: Account,
        attend: Attend,
        descriptors: Sequence[int] = (),
        copy: str | None = None,
    ) -> None:
        """Raises OSError if it cannot."""
        module = f"{__package__}.{attend.purpose}"
        child = Child(self._loop, module, on_message=lambda _: None, on_exit=lambda: None)
        assignment = Assignment(
            attend=attend, account=account, broker=self._broker(), node=self._node, copy=copy
        )
        child.send(pack(assignment), descriptors)  # the keys must not be among its arguments
