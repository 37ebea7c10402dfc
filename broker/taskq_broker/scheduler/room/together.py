"""Whether jobs could run at the same time, on nodes that held nothing but some services."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.model.policy import Policy, Quota
from taskq_broker.scheduler.room.capacity import Capacity, ram_of
from taskq_broker.scheduler.room.filtering import fitting_gpus, objection, shortage
from taskq_broker.scheduler.room.fleet import Fleet
from taskq_broker.scheduler.room.placing import Spot
from taskq_protocol.messages.attempts import Allocation

_MOST_TRIES = 500


class Holding(NamedTuple):
    """What a service has."""

    user: str
    project: str | None
    gpus: float  # towards the quota
    allocations: Sequence[tuple[Node, Allocation]]


class Together:
    """One question. If there are too many ways to try, the answer is yes."""

    def __init__(
        self, fleet: Fleet, nodes: Iterable[Node], policy: Policy, held: Iterable[Holding]
    ) -> None:
        self._fleet, self._nodes, self._policy, self._held = fleet, nodes, policy, list(held)
        self._tries = 0

    def fit(self, demands: Sequence[Demand]) -> bool:
        left: dict[str, Capacity] = {}
        for holding in self._held:
            for node, allocation in holding.allocations:
                left[node.name] = _without(node, self._capacity(node, left), allocation)
        return not self.quota_exceeded(demands) and self._fit(demands, left)

    def quota_exceeded(self, demands: Sequence[Demand]) -> Quota | None:
        for quota in (it for each in demands for it in self._policy.quotas(each)):
            gpus = sum(it.gpus for it in self._held if quota.covers(it.user, it.project))
            ordinary = (it for it in demands if not it.preemptible)
            asked = [it for it in ordinary if quota.covers(it.user, it.project)]
            if not quota.allows(gpus + sum(map(self._fleet.most_gpus, asked))):
                return quota
        return None

    def _fit(self, demands: Sequence[Demand], left: dict[str, Capacity]) -> bool:
        demand, *rest = demands
        if not rest:
            return len([*islice(self._roomy(demand, left), demand.nodes)]) == demand.nodes
        for spots in combinations(self._distinct(demands, left), demand.nodes):
            self._tries += 1
            if self._tries > _MOST_TRIES:
                return True
            after = {
                spot.node.name: _without(
                    spot.node, self._capacity(spot.node, left), spot.allocation(demand)
                )
                for spot in spots
            }
            if len(after) == demand.nodes and self._fit(rest, left | after):
                return True
        return False

    def _roomy(self, demand: Demand, left: dict[str, Capacity]) -> Iterator[Node]:
        for node in self._nodes:
            if not (
                objection(demand, node) or shortage(demand, node.name, self._capacity(node, left))
            ):
                yield node

    def _distinct(self, demands: Sequence[Demand], left: dict[str, Capacity]) -> Iterator[Spot]:
        """The places for the first, without those that the others could not tell apart."""
        demand, seen = demands[0], Counter[object]()
        named = set[str]().union(*(each.named_nodes for each in demands))
        for node in self._roomy(demand, left):
            capacity = self._capacity(node, left)
            kind = node.name if node.name in named else (capacity, node.report.features)
            seen[kind] += 1
            if seen[kind] <= demand.nodes:
                yield from (Spot(node, [*gpus]) for gpus in _choices(demands, node, capacity))

    def _capacity(self, node: Node, left: dict[str, Capacity]) -> Capacity:
        return left.get(node.name) or self._fleet.total_capacity(node)


def _choices(demands: Sequence[Demand], node: Node, capacity: Capacity) -> set[tuple[int, ...]]:
    """The GPUs that the others have least use for: the fullest of them, or the emptiest."""
    demand, *others = demands
    wanted = Counter(
        at for each in others if each.gpus for at in fitting_gpus(each, node.name, capacity)
    )
    fitting = fitting_gpus(demand, node.name, capacity)
    orders = (
        sorted(fitting, key=lambda at: (wanted[at], sign * capacity.gpus[at].free))
        for sign in (1, -1)
    )
    return {tuple(order[: demand.gpus]) for order in orders}


def _without(node: Node, capacity: Capacity, allocation: Allocation) -> Capacity:
    gpus = (
        device._replace(free=max(0, device.free - (allocation.mib_of(gpu.uuid) or device.free)))
        if gpu.uuid in allocation.gpus
        else device
        for gpu, device in zip(node.report.gpus, capacity.gpus, strict=True)
    )
    taken = dict(allocation.resources)
    return Capacity(
        tuple(gpus),
        max(0, capacity.cpus - allocation.cpus),
        max(0, capacity.mem - ram_of(node, allocation)),
        tuple((name, count - taken.get(name, 0)) for name, count in capacity.resources),
    )
