"""What the last scheduling pass decided, besides the jobs that it started."""

from collections.abc import Collection
from dataclasses import dataclass, field

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.backlog import Ticket
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.fleet import Fleet
from taskq_broker.scheduler.reservation import Reservation
from taskq_broker.scheduler.rooms import Room, View
from taskq_broker.scheduler.streaks import Streak
from taskq_protocol.attempts import Allocation

_ROUNDING = 1e-6


@dataclass(slots=True)
class Plan:
    quota: float | None = None  # max_gpus_per_user
    reservation: Reservation | None = None
    streak: Streak = field(default_factory=Streak)

    # The rest holds until a node or a reservation changes.
    blocked: set[Demand] = field(default_factory=set)
    at_quota: dict[str, Ticket] = field(default_factory=dict)  # each user's first job to meet it
    preempting: dict[Ticket, list[str]] = field(default_factory=dict)  # and on which nodes
    promised: dict[str, list[Allocation]] = field(default_factory=dict)  # to those, by node
    promised_gpus: dict[str, float] = field(default_factory=dict)  # to those, by user

    def start_over(self) -> None:
        for part in (
            self.blocked,
            self.at_quota,
            self.preempting,
            self.promised,
            self.promised_gpus,
        ):
            part.clear()

    @property
    def touched_nodes(self) -> Collection[str]:
        return {*self.promised, *(self.reservation.holds if self.reservation else ())}

    def room(self, fleet: Fleet, ticket: Ticket, demand: Demand, node: Node, now: float) -> Room:
        """What the job may take on the node at once."""
        promised = self.promised.get(node.name)
        room = View(node, (), promised).room() if promised else fleet.room(node)
        return self.allowed(ticket, demand, node, room, now)

    def allowed(self, ticket: Ticket, demand: Demand, node: Node, room: Room, now: float) -> Room:
        reservation = self.reservation
        if reservation is None or reservation.ticket == ticket:
            return room
        return reservation.leaves(demand, node, room, now)

    def over_quota(self, fleet: Fleet, ticket: Ticket, demand: Demand, held: float) -> bool:
        """Whether its GPUs are too many, or would keep back a job that is ahead."""
        if self.quota is None or demand.preemptible or not (gpus := fleet.most_gpus(demand)):
            return False
        reserved, first = self.reservation, self.at_quota.get(demand.user)
        if first and first < ticket and not (reserved and reserved.ticket == ticket):
            return True
        held += self.promised_gpus.get(demand.user, 0.0)
        if reserved and reserved.holds and reserved.demand.user == demand.user:
            held += fleet.most_gpus(reserved.demand) * (reserved.ticket != ticket)
        return held + gpus > self.quota + _ROUNDING
