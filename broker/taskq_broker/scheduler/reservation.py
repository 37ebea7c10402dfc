"""Keeping room for the first job that does not fit, so that no stream of others can starve it.

Another job may use the room if its time limit has it gone before the reserved job could start.
Without that, it gets only what the reserved job will not need, unless `passing` lets it by.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Attempt
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.queue.ordering import Front, QueueEntry
from taskq_broker.scheduler.room import booked
from taskq_broker.scheduler.room.capacity import Capacity, Projection
from taskq_broker.scheduler.room.clearing import besides, clear, staying
from taskq_broker.scheduler.room.filtering import fitting_gpus, objection, shortage
from taskq_broker.scheduler.room.fleet import Fleet
from taskq_broker.scheduler.room.placing import Spot
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.values.ids import JobId

NEVER = float("inf")

_NOTHING = Capacity((), 0, 0, ())


class ReservedNode(NamedTuple):
    """What a reservation keeps on one node."""

    ready_by: float  # when the elders in its way must have ended
    gpus: list[int]
    slack: Capacity  # what will be left over once the reserved job runs
    elders: frozenset[str]  # what ran when it was made, or ends in time
    passers: frozenset[str] = frozenset()  # it waits for these too, and for no other
    in_the_way: tuple[str, ...] = ()
    clear_by: float = NEVER  # when all of those must have ended
    is_its_turn: bool = False  # only passers are in its way
    basis: object = None  # what it was worked out from; while that stands, so does this


class SavedReservation(Struct, frozen=True):
    """As the ledger stores it. The rest is worked out again when its nodes report."""

    job: JobId
    nodes: dict[str, tuple[list[int], frozenset[str]]]  # the GPUs and the elders
    passers: dict[str, frozenset[str]] = {}
    turn: float | None = None


@dataclass(slots=True)
class Reservation:
    entry: QueueEntry
    demand: Demand
    front: Front  # when it was made
    after: list[QueueEntry] = field(default_factory=list)  # the jobs that were preempting by then
    nodes: dict[str, ReservedNode] = field(default_factory=dict)
    turn: float | None = None  # when it would have started, had no job passed it
    services: frozenset[int] = frozenset()  # it may wait for their end, and so for their users
    last_chance: float = NEVER  # after which a booking keeps its job out of this room
    is_in_own_booking: bool = False  # all of its room is booked for its job
    is_guaranteed: bool = False  # then its GPUs are lent no more, however briefly

    @property
    def start_by(self) -> float:
        return max((reserved.clear_by for reserved in self.nodes.values()), default=NEVER)

    @property
    def turn_by(self) -> float:
        return max((reserved.ready_by for reserved in self.nodes.values()), default=NEVER)

    def saved(self) -> SavedReservation:
        nodes = {name: (each.gpus, each.elders) for name, each in self.nodes.items()}
        passers = {name: each.passers for name, each in self.nodes.items() if each.passers}
        return SavedReservation(self.entry.id, nodes, passers, self.turn)

    def take_up(self, saved: SavedReservation) -> None:
        self.turn = saved.turn
        for name, (gpus, elders) in saved.nodes.items():
            passers = saved.passers.get(name, frozenset())
            self.nodes[name] = ReservedNode(NEVER, gpus, _NOTHING, elders, passers)

    def in_the_way(self, nodes: Mapping[str, Node]) -> Iterator[tuple[Node, str]]:
        """The attempts that it waits for, each by its node and key."""
        for name, reserved in self.nodes.items():
            if node := nodes.get(name):
                yield from ((node, key) for key in reserved.in_the_way if key in node.tenants)

    def mind_bookings(self, nodes: Mapping[str, Node], now: float) -> None:
        spots = [
            Spot(node, reserved.gpus)
            for name, reserved in self.nodes.items()
            if (node := nodes.get(name)) and node.bookings and reserved.slack is not _NOTHING
        ]
        self.last_chance = booked.last_chance(self.demand, spots, now)
        own = sum(booked.is_own(self.demand, spot, now) for spot in spots)
        self.is_in_own_booking = own == self.demand.nodes

    def binds_holder(self, demand: Demand, node: Node) -> bool:
        """Whether it keeps a job off its own booking: only if it waits for that very room."""
        shared = (each.is_for(demand) and each.is_for(self.demand) for each in node.bookings)
        return self.is_in_own_booking and any(shared)

    def note_passer(self, attempt: Attempt) -> None:
        for name in self.nodes.keys() & {placement.node for placement in attempt.placements}:
            passers = self.nodes[name].passers | {attempt.key}
            self.nodes[name] = self.nodes[name]._replace(passers=passers, basis=None)

    def leaves(self, demand: Demand, node: Node, capacity: Capacity, start: float) -> Capacity:
        """The part of `capacity` that another job may take at `start`."""
        reserved = self.nodes.get(node.name)
        if reserved is None or demand.preemptible or self.outlasts(demand, node, start):
            return capacity
        return capacity if demand.keeps & self.services else capacity.within(reserved.slack)

    def outlasts(self, demand: Demand, node: Node, start: float) -> bool:
        """Whether another job would be gone before the reserved one could start."""
        if self.is_guaranteed and demand.gpus:
            return False
        return node.gone_by(start, demand.time_limit, demand.grace) <= self.turn_by < NEVER

    def renew(
        self,
        fleet: Fleet,
        others: Iterable[Node],
        promised: Mapping[str, Sequence[Allocation]],
        now: float,
        is_awaited: Callable[[str], bool],
        latest: float,
    ) -> bool:
        """Keeps the nodes that still serve, and adds from `others`. False if there are too few.

        Bookings must leave the room to the job if it starts at any time up to `latest`.
        """
        nodes, turn_by = {}, self.turn_by
        for name, earlier in self.nodes.items():
            if is_awaited(name):
                nodes[name] = earlier._replace(
                    ready_by=NEVER, clear_by=NEVER, slack=_NOTHING, basis=None
                )
            elif node := fleet.available.get(name):
                kept = earlier._replace(elders=earlier.elders | _gone_by(turn_by, node, now))
                promises = promised.get(name, ())
                basis = fleet.revisions[name], self.demand, kept.elders, tuple(promises)
                if basis == earlier.basis and not node.bookings:
                    nodes[name] = earlier
                elif reserved := _reserve(self.demand, node, promises, now, latest, kept):
                    nodes[name] = reserved._replace(basis=basis)
        if missing := self.demand.nodes - len(nodes):
            offers = []
            for node in (node for node in others if node.name not in nodes):
                promises = promised.get(node.name, ())
                if offer := _reserve(self.demand, node, promises, now, latest, None):
                    preference = self.demand.preference(node.name)
                    waits = len(offer.in_the_way)
                    offers.append((offer.ready_by, preference, waits, node.name, offer))
            nodes |= {name: reserved for *_, name, reserved in sorted(offers)[:missing]}
        self.nodes = nodes
        if len(nodes) < self.demand.nodes:
            return False
        if self.turn is None and all(reserved.is_its_turn for reserved in nodes.values()):
            self.turn = now
        return True


def _gone_by(moment: float, node: Node, now: float) -> set[str]:
    keys = node.tenants if moment < NEVER else ()
    return {key for key in keys if node.stated_end_of(key, now) <= moment}


def could_reserve(demand: Demand, node: Node, promised: Sequence[Allocation], now: float) -> bool:
    return _emptied(demand, node, promised, now, now) is not None


def _emptied(
    demand: Demand, node: Node, promised: Sequence[Allocation], now: float, latest: float
) -> Capacity | None:
    """The room once our own jobs have ended, if that is enough: no GPU idles for an outsider."""
    if objection(demand, node):
        return None
    leaving = besides(node.tenants, staying(demand, node))
    capacity = Projection(node, leaving, promised, settled=True).free_capacity()
    capacity = booked.unbooked(demand, node, capacity, now, latest)
    return None if shortage(demand, node.name, capacity) else capacity


def _reserve(
    demand: Demand,
    node: Node,
    promised: Sequence[Allocation],
    now: float,
    latest: float,
    earlier: ReservedNode | None,
) -> ReservedNode | None:
    if (emptied := _emptied(demand, node, promised, now, latest)) is None:
        return None
    elders = earlier.elders if earlier else frozenset(node.tenants)
    own = staying(demand, node)
    others, preemptible = besides(node.tenants, own), besides(node.preemptible, own)
    passers = earlier.passers.intersection(others) if earlier else frozenset[str]()
    # The room is chosen as if none had passed, so that passers cannot lead it astray.
    absent = passers.union(preemptible)
    ends = {key: node.stated_end_of(key, now) for key in others}
    spot, leaving = clear(
        demand,
        Projection(node, absent, promised, settled=True),
        movable=sorted(
            (key for key in ends if key not in absent),
            key=lambda key: (key not in elders, ends[key]),
        ),
        eligible=fitting_gpus(demand, node.name, emptied),
        preferred=earlier.gpus if earlier else (),
    )
    ready_by = max((ends[key] for key in leaving), default=now)
    if node.bookings and max(latest, booked.last_chance(demand, [spot], now)) < ready_by < NEVER:
        return _reserve(demand, node, promised, now, ready_by, earlier)
    after = Projection(node, {*absent, *leaving}, [*promised, spot.allocation(demand)], True)
    in_the_way = leaving
    if passers:
        present = Projection(node, preemptible, promised, settled=True)
        movable = [*leaving, *sorted(passers, key=lambda key: (ends[key], key))]
        in_the_way = clear(demand, present, movable, spot.gpus).leaving
    return ReservedNode(
        ready_by=ready_by,
        gpus=spot.gpus,
        slack=after.free_capacity(),
        elders=elders,
        passers=passers,
        in_the_way=tuple(in_the_way),
        clear_by=max((ends[key] for key in in_the_way), default=now),
        is_its_turn=not leaving,
    )
