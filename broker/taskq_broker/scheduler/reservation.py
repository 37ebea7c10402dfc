"""Keeping room for the first job that does not fit, so that no stream of others can starve it.

Another job may use the room if its time limit has it gone before the reserved job could start.
Without that, it gets only what the reserved job will not need.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.backlog import Ticket
from taskq_broker.scheduler.clearing import clear
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.filtering import fitting_gpus, objection, shortage
from taskq_broker.scheduler.rooms import Room, View
from taskq_protocol.attempts import Allocation

NEVER = float("inf")


class Hold(NamedTuple):
    """A reservation's part of one node."""

    ready_by: float  # when the attempts in its way must have ended
    in_the_way: int
    gpus: list[int]
    slack: Room  # what will be left over once the reserved job runs
    elders: frozenset[str]  # what ran when it was made, or ends in time; it waits for no other


@dataclass(slots=True)
class Reservation:
    ticket: Ticket
    demand: Demand
    behind: Ticket  # its owner's foremost job when it was made
    tier: int  # the foremost place that an administrator had given any job by then
    after: list[Ticket] = field(default_factory=list)  # the jobs that were preempting by then
    holds: dict[str, Hold] = field(default_factory=dict)

    @property
    def start_by(self) -> float:
        return max((hold.ready_by for hold in self.holds.values()), default=NEVER)

    def leaves(self, demand: Demand, node: Node, room: Room, start: float) -> Room:
        """The part of `room` that another job may take at `start`."""
        hold = self.holds.get(node.name)
        if hold is None or demand.preemptible or self.outlasts(demand, node, start):
            return room
        return room.within(hold.slack)

    def outlasts(self, demand: Demand, node: Node, start: float) -> bool:
        """Whether another job would be gone before the reserved one could start."""
        return node.gone_by(start, demand.time_limit, demand.grace) <= self.start_by < NEVER

    def renew(
        self,
        available: Mapping[str, Node],
        others: Iterable[Node],
        promised: Mapping[str, Sequence[Allocation]],
        now: float,
    ) -> bool:
        """Keeps the nodes that still serve, and adds from `others`. False if there are too few."""
        holds = {}
        for name, earlier in self.holds.items():
            if node := available.get(name):
                kept = earlier._replace(elders=earlier.elders | self._gone_in_time(node, now))
                if hold := _hold(self.demand, node, promised.get(name, ()), now, kept):
                    holds[name] = hold
        if missing := self.demand.nodes - len(holds):
            offers = [
                (hold.ready_by, self.demand.preference(node.name), hold.in_the_way, node.name, hold)
                for node in others
                if node.name not in holds
                and (hold := _hold(self.demand, node, promised.get(node.name, ()), now, None))
            ]
            holds |= {name: hold for *_, name, hold in sorted(offers)[:missing]}
        self.holds = holds
        return len(holds) == self.demand.nodes

    def _gone_in_time(self, node: Node, now: float) -> set[str]:
        start_by = self.start_by
        return {key for key in node.tenants if node.end_of(key, now) <= start_by < NEVER}


def could_hold(demand: Demand, node: Node, promised: Sequence[Allocation]) -> bool:
    return _emptied(demand, node, promised) is not None


def _emptied(demand: Demand, node: Node, promised: Sequence[Allocation]) -> Room | None:
    """The room once our own jobs have ended, if that is enough: no GPU idles for an outsider."""
    if objection(demand, node):
        return None
    room = View(node, node.tenants, promised, settled=True).room()
    return None if shortage(demand, node.name, room) else room


def _hold(
    demand: Demand, node: Node, promised: Sequence[Allocation], now: float, earlier: Hold | None
) -> Hold | None:
    if (emptied := _emptied(demand, node, promised)) is None:
        return None
    elders = earlier.elders if earlier else frozenset(node.tenants)
    ends = {key: node.end_of(key, now) for key in node.tenants if key not in node.preemptible}
    view = View(node, node.preemptible, promised, settled=True)
    spot, leaving = clear(
        demand,
        view,
        movable=sorted(ends, key=lambda key: (key not in elders, ends[key])),
        eligible=fitting_gpus(demand, node.name, emptied),
        preferred=earlier.gpus if earlier else (),
    )
    after = View(node, {*node.preemptible, *leaving}, [*promised, spot.allocation(demand)], True)
    ready_by = max((ends[key] for key in leaving), default=now)
    return Hold(ready_by, len(leaving), spot.gpus, after.room(), elders)
