"""Sending a node very short jobs ahead of their turn, so that it never waits for a commit.

It is done only while nothing else waits, and only for jobs that need nothing but CPUs. The node
starts each as CPUs come free, or hands it back within a moment.
"""

from collections.abc import Iterator

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room.filtering import objection
from taskq_broker.scheduler.room.placing import Spot

_QUICK_SECONDS = 0.02
_MOST_AHEAD = 32
_PROOF = 8  # quick jobs in a row, before any is sent ahead


class Streak:
    def __init__(self) -> None:
        self._demand: Demand | None = None
        self._length = 0
        self._nodes: dict[str, None] = {}  # where one has just ended

    def note(self, demand: Demand, node: Node, seconds: float | None) -> None:
        """An attempt ran that long, or with None, was not started."""
        if demand != self._demand:
            self._demand, self._length, self._nodes = demand, 0, {}
        if seconds is None or seconds > _QUICK_SECONDS:
            self._length //= 2
        elif node.report.lines_up:
            self._length = min(self._length + 1, _PROOF + _MOST_AHEAD)
            self._nodes[node.name] = None

    def covers(self, demand: Demand) -> bool:
        if demand != self._demand or self._length <= _PROOF:
            return False
        needs_more = demand.gpus or demand.mem or demand.resources or demand.nodes > 1
        return bool(demand.cpus) and not needs_more and not demand.preemptible

    def openings(self, demand: Demand, available: dict[str, Node]) -> Iterator[Spot]:
        """A spot for each job to send ahead."""
        names, self._nodes = self._nodes, {}
        for node in (available[name] for name in names if name in available):
            if objection(demand, node) or any(
                each.gpus is None and not each.is_for(demand) for each in node.bookings
            ):
                continue
            ahead = max(0, node.cpus_held - node.report.cpus) // demand.cpus
            yield from [Spot(node, [], ahead=True)] * (self._length - _PROOF - ahead)
