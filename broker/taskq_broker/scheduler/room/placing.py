"""Choosing among the nodes and GPUs that a demand fits: by --on, by topology, then by packing."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.packing.ranking import Packer
from taskq_broker.scheduler.packing.shapes import WHOLE, Bin, Shape
from taskq_broker.scheduler.room.capacity import Capacity, Device, total_mib_of
from taskq_broker.scheduler.room.filtering import fitting_gpus, suits
from taskq_broker.scheduler.room.topology import Spread, closest
from taskq_protocol.messages.attempts import Allocation, Outcome
from taskq_protocol.messages.reasons import EndReason, is_failure
from taskq_protocol.messages.specs import GpuExclusion
from taskq_protocol.values.units import MIB

_FAILURES_AVOIDED = 3


class Spot(NamedTuple):
    node: Node
    gpus: list[int]  # positions in its report
    ahead: bool = False  # its CPUs are not free yet

    def allocation(self, demand: Demand) -> Allocation:
        gpus = [self.node.report.gpus[position] for position in self.gpus]
        return Allocation(
            gpus=tuple(gpu.uuid for gpu in gpus),
            cpus=demand.cpus,
            mem=demand.mem,
            gpu_mib=tuple(demand.mib_of(total_mib_of(gpu)) for gpu in gpus if demand.shares),
            resources=demand.resources,
        )

    def gpu_count(self, demand: Demand) -> float:
        sizes = (total_mib_of(self.node.report.gpus[position]) for position in self.gpus)
        return sum(demand.mib_of(size) / size for size in sizes)


class Pool(NamedTuple):
    """A node's GPUs of one model, as the packer sees them."""

    example: Device | None
    bin: Bin


class _Offer(NamedTuple):
    spread: Spread
    cost: float
    gpus: list[int]


def choose(packer: Packer, demand: Demand, fitting: list[tuple[Node, Capacity]]) -> list[Spot]:
    """The best `demand.nodes` of the nodes that fit."""
    if not demand.gpus and len(fitting) == demand.nodes == 1:
        return [Spot(fitting[0][0], [])]
    offers = [
        (node, _best_offer(packer, demand, node.name, capacity)) for node, capacity in fitting
    ]
    offers.sort(key=lambda each: (demand.preference(each[0].name), *each[1][:2], each[0].name))
    return [Spot(node, offer.gpus) for node, offer in offers[: demand.nodes]]


def elsewhere(job: Job, demand: Demand) -> Iterator[Demand]:
    """The demand without the nodes where the job has lately failed, and then without those GPUs."""
    latest = job.attempts[-_FAILURES_AVOIDED:]
    failed = (each for each in latest if each.outcome and is_failure(each.outcome.reason))
    places = [place for attempt in failed if not attempt.relayed for place in attempt.placements]
    places = [place for place in places if not place.outcome or _is_to_blame(place.outcome)]
    if places:
        yield demand._replace(unfit_nodes=(*demand.unfit_nodes, *((at.node, "") for at in places)))
    if gpus := [GpuExclusion(index, at.node) for at in places for index in at.gpu_indices]:
        yield demand._replace(exclude_gpus=(*demand.exclude_gpus, *gpus))


def _is_to_blame(outcome: Outcome) -> bool:
    return outcome.reason not in (None, EndReason.STOPPED)


def pools_of(capacity: Capacity) -> list[Pool]:
    by_name: dict[str, list[Device]] = {}
    for gpu in capacity.gpus:
        by_name.setdefault(_pool(gpu), []).append(gpu)
    pools = []
    for name, gpus in (by_name or {"": []}).items():
        free = tuple(sorted(gpu.free * WHOLE // gpu.total_mib for gpu in gpus))
        pools.append(Pool(gpus[0] if gpus else None, Bin(name, free, capacity.cpus, capacity.mem)))
    return pools


def estimator(packer: Packer, demand: Demand) -> Callable[[list[Pool]], float]:
    """A quick cost of packing the demand into a node, to pick those worth a closer look."""
    shapes: dict[str, Shape] = {}

    def estimate(pools: list[Pool]) -> float:
        least = float("inf")
        for example, bin in pools:
            if bin.model not in shapes:
                shapes[bin.model] = _shape(demand, example)
            if example and demand.gpu_mem and demand.gpu_mem > example.nominal_mib * MIB:
                continue
            if (rank := packer.rank(shapes[bin.model], bin)) and rank[0] < least:
                least = rank[0]
        return least

    return estimate


def learn(packer: Packer, demand: Demand, count: int, gpus: Counter[Device]) -> None:
    """Tells the packer of jobs that were submitted to a cluster with these GPUs."""
    suitable = [gpu for gpu, _ in gpus.most_common() if suits(demand, "", gpu)]
    if suitable:
        models = None if len(suitable) == len(gpus) else frozenset(map(_pool, suitable))
        packer.learn(_shape(demand, suitable[0])._replace(models=models), count * demand.nodes)


def _best_offer(packer: Packer, demand: Demand, node: str, capacity: Capacity) -> _Offer:
    """GPUs of one model if there are enough, since a job runs at the pace of its slowest."""
    fitting = fitting_gpus(demand, node, capacity) if demand.gpus else []
    pools: dict[str, list[int]] = {}
    for position, gpu in enumerate(capacity.gpus):
        pools.setdefault(_pool(gpu), []).append(position)
    offers = [
        _offer(packer, demand, capacity, name, pool, eligible)
        for name, pool in (pools or {"": []}).items()
        if len(eligible := [each for each in pool if each in fitting]) >= demand.gpus
    ]
    if offers:
        return min(offers)
    return _Offer(Spread.MACHINE, float("inf"), closest(capacity.gpus, fitting, demand.gpus)[1])


def _offer(
    packer: Packer,
    demand: Demand,
    capacity: Capacity,
    name: str,
    pool: list[int],
    eligible: list[int],
) -> _Offer:
    shape = _shape(demand, capacity.gpus[pool[0]] if pool else None)

    def thousandths(position: int) -> int:
        """Rounded so that the packer agrees with the exact sums on what fits."""
        free = capacity.gpus[position].free * WHOLE // capacity.gpus[position].total_mib
        if not demand.gpus:
            return free
        return max(free, shape.share) if position in eligible else min(free, shape.share - 1)

    free = tuple(sorted(map(thousandths, pool)))
    rank = packer.rank(shape, Bin(name, free, capacity.cpus, capacity.mem))
    assert rank is not None
    cost, taken = rank
    if not demand.gpus:
        return _Offer(Spread.ISLAND, cost, [])
    ranked = [position for position in eligible if thousandths(position) in taken]
    spread, gpus = closest(capacity.gpus, ranked, demand.gpus)
    return _Offer(spread, cost, gpus)


def _shape(demand: Demand, gpu: Device | None) -> Shape:
    if gpu is None or not demand.gpus:
        return Shape(0, 0, demand.cpus, demand.mem)
    share = max(1, demand.mib_of(gpu.total_mib) * WHOLE // gpu.total_mib)
    return Shape(demand.gpus, share, demand.cpus, demand.mem)


def _pool(gpu: Device) -> str:
    return f"{gpu.model}/{gpu.total_mib}"
