"""The nodes that can take work, grouped by state, so that a choice costs by distinct states."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice, takewhile
from operator import attrgetter
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room.capacity import Capacity, Device, Projection, total_capacity
from taskq_broker.scheduler.room.filtering import shortage, suits, unavailability
from taskq_broker.scheduler.room.placing import Pool, pools_of

_DEMANDS_REMEMBERED = 2048


class _Kind(NamedTuple):
    """All that filtering and ranking can tell of a node, but its name."""

    capacity: Capacity
    size: object  # its CPUs, memory and resources when it is idle
    only_user: str | None
    allow_root: bool
    beside_broker: bool
    features: tuple[str, ...]
    bookings: tuple[object, ...]


class Group:
    """The available nodes that are in one state."""

    def __init__(self, kind: _Kind, serial: int) -> None:
        self.kind, self.serial = kind, serial
        self.capacity = kind.capacity
        self.nodes: dict[str, Node] = {}

    @cached_property
    def free_gpus(self) -> float:
        return sum(gpu.free / gpu.total_mib for gpu in self.capacity.gpus)

    @cached_property
    def pools(self) -> list[Pool]:
        return pools_of(self.capacity)


class Fleet:
    def __init__(self) -> None:
        self.available: dict[str, Node] = {}
        self.gpus: Counter[Device] = Counter()  # each sort of GPU, on nodes up or down
        self.hosting_preemptible: dict[str, None] = {}
        self.last_time_limit: dict[str, float] = {}  # by node, where some job has one
        self.revisions: Counter[str] = Counter()  # how often each node has changed
        self._groups: dict[_Kind, Group] = {}  # oldest first
        self._group_of: dict[str, Group] = {}
        self._totals: dict[str, Capacity] = {}
        self._serial = 0
        self._roomy: dict[Demand, tuple[int, list[Group]]] = {}  # as of which serial

    def free_capacity(self, node: Node) -> Capacity:
        return self._group_of[node.name].capacity

    def total_capacity(self, node: Node) -> Capacity:
        return self._totals[node.name]

    def most_gpus(self, demand: Demand) -> float:
        """In all, for quotas. --gpu-mem counts as its part of the smallest GPU that it may get."""
        share = demand.gpu_fraction or 1
        if demand.gpu_mem:
            sizes = (gpu.total_mib for gpu in self.gpus if suits(demand, "", gpu))
            share = max((demand.mib_of(size) / size for size in sizes), default=0)
        return demand.nodes * demand.gpus * share

    def measure(self, name: str, node: Node | None) -> None:
        """Takes note of what a node has, or with None, that it has gone."""
        if earlier := self._totals.pop(name, None):
            self.gpus -= Counter(map(_sort, earlier.gpus))
        if node:
            capacity = self._totals[name] = total_capacity(node)
            self.gpus.update(map(_sort, capacity.gpus))

    def update(self, name: str, node: Node | None, now: float) -> None:
        """Takes note of what is free on a node, and of what may become so."""
        self.revisions[name] += 1
        self.hosting_preemptible.pop(name, None)
        self.last_time_limit.pop(name, None)
        if node and node.preemptible:
            self.hosting_preemptible[name] = None
        if node and any(job and job.stated_limit for _, job, _ in node.tenants.values()):
            self.last_time_limit[name] = max(node.stated_end_of(key, now) for key in node.tenants)
        if group := self._group_of.pop(name, None):
            del self.available[name], group.nodes[name]
            if not group.nodes:
                del self._groups[group.kind]
        if node and not unavailability(node):
            report, size = node.report, self._totals[name][1:]
            kind = _Kind(
                Projection(node).free_capacity(),
                size,
                report.only_user,
                report.allow_root,
                report.beside_broker,
                report.features,
                node.bookings and tuple(each.terms for each in node.bookings),
            )
            if (group := self._groups.get(kind)) is None:
                self._serial += 1
                group = self._groups[kind] = Group(kind, self._serial)
            self._group_of[name] = group
            self.available[name] = group.nodes[name] = node

    def with_room(self, demand: Demand) -> list[Group]:
        """The groups with enough free. Only those formed since it was last asked are looked at."""
        if len(self._roomy) > _DEMANDS_REMEMBERED:
            self._roomy.clear()
        seen, earlier = self._roomy.get(demand, (0, []))
        new = takewhile(lambda group: group.serial > seen, reversed(self._groups.values()))
        groups = [group for group in earlier if group.nodes]
        groups += [group for group in new if not shortage(demand, "", group.capacity)]
        self._roomy[demand] = self._serial, groups
        return groups

    def emptiest_first(self) -> list[Group]:
        return sorted(self._groups.values(), key=attrgetter("free_gpus"), reverse=True)

    def sample(
        self, count: int, special: Collection[str], groups: Iterable[Group] | None = None
    ) -> Iterator[Node]:
        """The `special` nodes, and `count` of the others from each of `groups`, or of all."""
        yield from (self.available[name] for name in sorted(special) if name in self.available)
        for group in self._groups.values() if groups is None else groups:
            others = (node for name, node in group.nodes.items() if name not in special)
            yield from islice(others, count)


def _sort(gpu: Device) -> Device:
    return gpu._replace(gpu_index=-1, island=None, numa=None)
