"""The nodes that can take work, grouped by state, so that a choice costs by distinct states."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.filtering import suits, unavailability
from taskq_broker.scheduler.rooms import Device, Room, View, whole_room


class _Kind(NamedTuple):
    """All that filtering and ranking can tell of a node, but its name."""

    room: Room
    size: object  # its CPUs, memory and resources when it is idle
    only_user: str | None
    allow_root: bool
    beside_broker: bool


class Fleet:
    def __init__(self) -> None:
        self.available: dict[str, Node] = {}
        self.gpus: Counter[Device] = Counter()  # each sort of GPU, on nodes up or down
        self._kinds: dict[_Kind, dict[str, Node]] = {}
        self._kind_of: dict[str, _Kind] = {}
        self._whole: dict[str, Room] = {}

    def room(self, node: Node) -> Room:
        return self._kind_of[node.name].room

    def whole_room(self, node: Node) -> Room:
        return self._whole[node.name]

    def most_gpus(self, demand: Demand) -> float:
        """In all, for quotas. --gpu-mem counts as its part of the smallest GPU that it may get."""
        share = demand.gpu_fraction or 1
        if demand.gpu_mem:
            sizes = (gpu.capacity for gpu in self.gpus if suits(demand, "", gpu))
            share = max((demand.mib_of(size) / size for size in sizes), default=0)
        return demand.nodes * demand.gpus * share

    def measure(self, name: str, node: Node | None) -> None:
        """Takes note of what a node has, or with None, that it has gone."""
        if earlier := self._whole.pop(name, None):
            self.gpus -= Counter(map(_sort, earlier.gpus))
        if node:
            room = self._whole[name] = whole_room(node)
            self.gpus.update(map(_sort, room.gpus))

    def update(self, name: str, node: Node | None) -> None:
        """Takes note of what is free on a node."""
        if kind := self._kind_of.pop(name, None):
            del self.available[name], self._kinds[kind][name]
            if not self._kinds[kind]:
                del self._kinds[kind]
        if node and not unavailability(node):
            report, size = node.report, self._whole[name][1:]
            kind = _Kind(
                View(node).room(), size, report.only_user, report.allow_root, report.beside_broker
            )
            self._kind_of[name] = kind
            self.available[name] = self._kinds.setdefault(kind, {})[name] = node

    def sample(self, count: int, special: Collection[str]) -> Iterator[Node]:
        """The `special` nodes, and `count` of the others in each state."""
        yield from (self.available[name] for name in sorted(special) if name in self.available)
        for nodes in self._kinds.values():
            yield from islice((node for name, node in nodes.items() if name not in special), count)


def _sort(gpu: Device) -> Device:
    return gpu._replace(gpu_index=-1, island=None, numa=None)
