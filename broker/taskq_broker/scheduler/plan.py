"""What the last scheduling pass decided, besides the jobs that it started."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.queue.families import Blocked
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.reservation import Reservation
from taskq_broker.scheduler.room import booked
from taskq_broker.scheduler.room.capacity import Capacity, Projection
from taskq_broker.scheduler.room.fleet import Fleet
from taskq_protocol.messages.attempts import Allocation


class Owed(NamedTuple):
    """GPUs that are kept from borrowers, besides those of a guaranteed job's reservation."""

    entry: QueueEntry
    gpus: list[int]


class Claim(NamedTuple):
    """A project's first job, which smaller ones pass since the guarantee covers only them."""

    entry: QueueEntry
    demand: Demand
    elders: frozenset[str]  # the project's attempts when that began


@dataclass(slots=True)
class Plan:
    reservation: Reservation | None = None
    claims: dict[str, Claim] = field(default_factory=dict)  # by project

    # The rest holds until a node or a reservation changes.
    blocked: Blocked = field(default_factory=Blocked)
    at_quota: dict[str, QueueEntry] = field(default_factory=dict)  # the first, by account
    preempting: dict[QueueEntry, list[str]] = field(default_factory=dict)  # and on which nodes
    promised: dict[str, list[Allocation]] = field(default_factory=dict)  # to those, by node
    promised_gpus: dict[str, float] = field(default_factory=dict)  # to those, by account
    promised_time: dict[str, float] = field(default_factory=dict)  # and of budgets, by project
    owed: dict[str, Owed] = field(default_factory=dict)  # by node
    saving: dict[str, Claim] = field(default_factory=dict)  # the claims whose turn has come
    withheld: dict[int, int] = field(default_factory=dict)  # services, for which job's sake

    def start_over(self) -> None:
        for part in (
            self.blocked,
            self.at_quota,
            self.preempting,
            self.promised,
            self.promised_gpus,
            self.promised_time,
            self.owed,
            self.saving,
            self.withheld,
        ):
            part.clear()

    @property
    def touched_nodes(self) -> Collection[str]:
        return {*self.promised, *self.owed, *(self.reservation.nodes if self.reservation else ())}

    @property
    def singled_out(self) -> set[QueueEntry]:
        """The jobs that something is kept for. They fare unlike others that ask the same."""
        entries = {*self.preempting, *self.at_quota.values()}
        entries.update(owed.entry for owed in self.owed.values())
        entries.update(claim.entry for claim in self.saving.values())
        return entries | {self.reservation.entry} if self.reservation else entries

    def free_capacity(
        self, fleet: Fleet, entry: QueueEntry, demand: Demand, node: Node, now: float
    ) -> Capacity:
        """What the job may take on the node at once."""
        return self.allowed(entry, demand, node, self.unpromised(fleet, node), now)

    def unpromised(self, fleet: Fleet, node: Node) -> Capacity:
        """What a job that passes the reservation may take."""
        if promised := self.promised.get(node.name):
            return Projection(node, promised=promised).free_capacity()
        return fleet.free_capacity(node)

    def allowed(
        self,
        entry: QueueEntry,
        demand: Demand,
        node: Node,
        capacity: Capacity,
        now: float,
        latest: float | None = None,
    ) -> Capacity:
        """To a job that starts now, or once others have made room, by `latest`."""
        capacity = booked.unbooked(demand, node, capacity, now, latest)
        theirs = self.reservation if self.reservation and self.reservation.entry != entry else None
        if theirs is None and node.name not in self.owed:
            return capacity
        is_exempt = node.bookings and not (theirs and theirs.binds_holder(demand, node))
        if is_exempt and (own := booked.own_room(demand, node, capacity, now)):
            return own
        capacity = self.unowed(entry, demand, node, capacity)
        return theirs.leaves(demand, node, capacity, latest or now) if theirs else capacity

    def unowed(self, entry: QueueEntry, demand: Demand, node: Node, capacity: Capacity) -> Capacity:
        """Without the GPUs that have come free for a guaranteed job."""
        owed = self.owed.get(node.name)
        if owed is None or demand.preemptible or demand.keeps:
            return capacity
        if entry == owed.entry or entry.tier < owed.entry.tier:
            return capacity
        gpus = enumerate(capacity.gpus)
        kept = (gpu._replace(free=0) if position in owed.gpus else gpu for position, gpu in gpus)
        return capacity._replace(gpus=tuple(kept))
