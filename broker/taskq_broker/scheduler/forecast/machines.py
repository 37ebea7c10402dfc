"""Nodes as the forecast sees them: a row of amounts, which jobs take and give back."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node, Tenant
from taskq_broker.scheduler.room.booked import barring
from taskq_broker.scheduler.room.capacity import ram_of
from taskq_broker.scheduler.room.filtering import (
    fitting_gpus,
    objection,
    ram_needed,
    shortage,
    unavailability,
)
from taskq_broker.scheduler.room.fleet import Fleet

Room = list[int]  # the MiB of each GPU, then CPUs, memory and each resource
Share = list[tuple[int, int]]  # places in a room, and how much of each


def add(room: Room, share: Share, sign: int) -> None:
    for place, amount in share:
        room[place] += sign * amount


class Machine:
    """A node that takes jobs. What is not ours to free, it is taken never to have."""

    def __init__(self, fleet: Fleet, node: Node) -> None:
        total, report = fleet.total_capacity(node), node.report
        self.node, self.gpus = node, report.gpus
        self.capacity = total._replace(
            gpus=tuple(
                device if node.will_offer(gpu) else device._replace(free=0)
                for gpu, device in zip(report.gpus, total.gpus, strict=True)
            )
        )
        self.free: Room = [gpu.free for gpu in self.capacity.gpus]
        self.free += [total.cpus, total.mem, *(count for _, count in total.resources)]
        self._places = {gpu.uuid: place for place, gpu in enumerate(report.gpus)}
        for tenant in node.tenants.values():
            if tenant.job is None:
                add(self.free, self.share_of(tenant), -1)
        self.idle = self.free.copy()
        self.lent: Room = [0] * len(self.free)  # to preemptible jobs, which hold up only their like
        self.leaving: dict[int, tuple[float, Share]] = {}  # when each of the others does
        self.sort = 0  # equal for those that no demand tells apart, but by name

    @property
    def has_idle_gpu(self) -> bool:
        return any(self.free[: len(self.gpus)])

    def traits(self) -> object:
        report = self.node.report
        access = report.only_user, report.allow_root, report.beside_broker, report.features
        return self.capacity, *self.idle, access, *(gpu.exclusive for gpu in report.gpus)

    def share_of(self, tenant: Tenant) -> Share:
        allocation, share = tenant.allocation, []
        for uuid in allocation.gpus:
            if (place := self._places.get(uuid)) is not None:
                gpu, mib = self.gpus[place], allocation.mib_of(uuid)
                if mib and not gpu.exclusive:
                    used = gpu.memory_of(str(tenant.job.id)) if tenant.job else 0
                    share.append((place, max(mib, used)))
                else:
                    share.append((place, self.capacity.gpus[place].total_mib))
        ram = ram_of(self.node, allocation) if allocation.gpu_mib else allocation.mem
        return share + self.besides_gpus(allocation.cpus, ram, allocation.resources)

    def besides_gpus(self, cpus: int, mem: int, resources: Iterable[tuple[str, int]]) -> Share:
        first, share = len(self.capacity.gpus), []
        if cpus:
            share.append((first, cpus))
        if mem:
            share.append((first + 1, mem))
        for name, count in resources:
            declared = enumerate(self.capacity.resources, first + 2)
            share += [(place, count) for place, (each, _) in declared if each == name]
        return share

    def unbooked(self, room: Room, demand: Demand, start: float) -> Room:
        """What bookings leave of it to a job that starts then."""
        for booking in barring(demand, self.node, start) if self.node.bookings else ():
            closed = {at for at, gpu in enumerate(self.gpus) if booking.covers([gpu.index])}
            room = [
                0 if booking.gpus is None or at in closed else each for at, each in enumerate(room)
            ]
        return room

    def room_for(self, demand: Demand) -> Room:
        if not demand.preemptible:
            return self.free
        return [free - lent for free, lent in zip(self.free, self.lent, strict=True)]


class Need(NamedTuple):
    """What a demand takes of one sort of machine."""

    gpus: int
    candidates: Share
    rest: Share

    def within(self, room: Room) -> Share | None:
        gpus = [each for each in self.candidates if room[each[0]] >= each[1]]
        if len(gpus) < self.gpus or any(room[place] < amount for place, amount in self.rest):
            return None
        gpus.sort(key=lambda each: room[each[0]])
        return gpus[: self.gpus] + self.rest

    def times_within(self, room: Room) -> int:
        times = [max(0, room[place]) // amount for place, amount in self.rest]
        if self.gpus:
            each = [max(0, room[place]) // amount for place, amount in self.candidates]
            times.append(sum(each) // self.gpus if sum(map(bool, each)) >= self.gpus else 0)
        return min(times, default=1)


class Machines(dict[str, Machine]):
    def __init__(self, fleet: Fleet, nodes: Iterable[Node]) -> None:
        up = (node for node in nodes if not node.relay and not unavailability(node))
        super().__init__((node.name, Machine(fleet, node)) for node in up)
        sorts: dict[object, list[Machine]] = {}
        for machine in self.values():
            sorts.setdefault(machine.traits(), []).append(machine)
        self.sorts = list(sorts.values())
        for number, alike in enumerate(self.sorts):
            for machine in alike:
                machine.sort = number


class Needs:
    """What one demand takes of each machine that could run it."""

    def __init__(self, machines: Machines, demand: Demand) -> None:
        self._machines, self._demand, self._named = machines, demand, demand.named_nodes
        self._known: dict[int | str, Need | None] = {}
        self._width: int | None = None

    def on(self, machine: Machine) -> Need | None:
        key = machine.node.name if self._named and self._is_named(machine) else machine.sort
        if key not in self._known:
            self._known[key] = _need(self._demand, machine)
        return self._known[key]

    def able(self) -> Iterator[Machine]:
        yield from (machine for machine in self._named_machines() if self.on(machine))
        for alike in self._machines.sorts:
            if (example := self._example(alike)) and self.on(example):
                yield from (machine for machine in alike if not self._is_named(machine))

    @property
    def width(self) -> int:
        """How many such jobs the idle cluster could run at once."""
        if self._width is None:
            counts = dict.fromkeys(self._named_machines(), 1)
            named = Counter(machine.sort for machine in counts)
            for alike in self._machines.sorts:
                if example := self._example(alike):
                    counts[example] = len(alike) - named[example.sort]
            able = [(need, it, n) for it, n in counts.items() if (need := self.on(it))]
            places = sum(need.times_within(machine.idle) * n for need, machine, n in able)
            enough = sum(n for *_, n in able) >= self._demand.nodes
            self._width = places // self._demand.nodes if enough else 0
        return self._width

    def _is_named(self, machine: Machine) -> bool:
        return machine.node.name in self._named

    def _named_machines(self) -> list[Machine]:
        return [self._machines[name] for name in sorted(self._named) if name in self._machines]

    def _example(self, alike: list[Machine]) -> Machine | None:
        return next((machine for machine in alike if not self._is_named(machine)), None)


def _need(demand: Demand, machine: Machine) -> Need | None:
    node, capacity = machine.node, machine.capacity
    if objection(demand, node) or shortage(demand, node.name, capacity):
        return None
    candidates = []
    for place in fitting_gpus(demand, node.name, capacity) if demand.gpus else ():
        size = capacity.gpus[place].total_mib
        candidates.append((place, size if machine.gpus[place].exclusive else demand.mib_of(size)))
    rest = machine.besides_gpus(demand.cpus, ram_needed(demand, capacity), demand.resources)
    need = Need(demand.gpus, candidates, rest)
    return None if need.within(machine.idle) is None else need
