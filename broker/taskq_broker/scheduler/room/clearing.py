"""Which attempts must leave a node before a demand fits. Reserving and preempting both ask."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room.capacity import Projection, ram_of, total_mib_of
from taskq_broker.scheduler.room.filtering import Lack, Rejection, ram_needed, shortage
from taskq_broker.scheduler.room.placing import Spot
from taskq_protocol.messages.attempts import Allocation


class Clearing(NamedTuple):
    spot: Spot
    leaving: list[str]


def clear(
    demand: Demand,
    projection: Projection,
    movable: Sequence[str],
    eligible: Sequence[int],
    preferred: Collection[int] = (),
) -> Clearing:
    """Takes attempts from `movable`, earliest first, and only those that are in the way.

    With all of them gone the demand must fit, on GPUs among the `eligible` positions.
    """
    node = projection.node
    rank = {key: position for position, key in enumerate(movable)}

    def in_the_way(position: int) -> list[str]:
        gpu, leaving = node.report.gpus[position], list[str]()
        keys = [key for key in node.gpus_held.get(gpu.uuid, ()) if key in rank]
        for key in sorted(keys, key=rank.__getitem__):
            if _without(projection, leaving).free_mib(gpu) < demand.mib_of(total_mib_of(gpu)):
                leaving.append(key)
        return leaving

    options = {position: in_the_way(position) for position in eligible if demand.gpus}
    chosen = sorted(
        options,
        key=lambda at: (
            bool(options[at]),
            at not in preferred,
            max(map(rank.__getitem__, options[at]), default=0),
        ),
    )[: demand.gpus]
    leaving = dict.fromkeys(key for position in chosen for key in options[position])

    rest = demand._replace(gpus=0, mem=ram_needed(demand, projection.free_capacity()))
    while rejection := shortage(rest, node.name, _without(projection, leaving).free_capacity()):
        missing = _amount(node, Allocation((), rest.cpus, rest.mem, (), rest.resources), rejection)
        missing -= rejection.has
        for key in movable:
            amount = _amount(node, node.tenants[key].allocation, rejection)
            if missing > 0 and amount and key not in leaving:
                leaving[key] = None
                missing -= amount
        assert missing <= 0
    return Clearing(Spot(node, sorted(chosen)), list(leaving))


def staying(demand: Demand, node: Node) -> Collection[str]:
    """The services there that cannot end before the job has."""
    if not demand.keeps:
        return ()
    return {key for key, (_, job, _) in node.tenants.items() if job and job.number in demand.keeps}


def besides(keys: Collection[str], kept: Collection[str]) -> Collection[str]:
    return [key for key in keys if key not in kept] if kept else keys


def _without(projection: Projection, more: Collection[str]) -> Projection:
    return projection._replace(without={*projection.without, *more})


def _amount(node: Node, allocation: Allocation, rejection: Rejection) -> int:
    if rejection.lack is Lack.RESOURCE:
        return dict(allocation.resources).get(rejection.resource, 0)
    return allocation.cpus if rejection.lack is Lack.CPUS else ram_of(node, allocation)
