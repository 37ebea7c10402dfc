"""Keeping room for the first job that does not fit, so that smaller ones cannot starve it."""

from collections.abc import Iterable
from typing import NamedTuple

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.filtering import mismatch, unavailability, usable_gpus
from taskq_protocol.attempts import Allocation
from taskq_protocol.ids import JobId

NOTHING = Allocation()


class Reservation(NamedTuple):
    job: JobId
    node: str
    allocation: Allocation


def withheld(reservation: Reservation | None, node: Node) -> Allocation:
    return reservation.allocation if reservation and reservation.node == node.name else NOTHING


def reserve(job: JobId, demand: Demand, nodes: Iterable[Node]) -> Reservation | None:
    """Room on the node that is closest to having it. None if our own jobs are not the cause."""
    best: tuple[int, Reservation] | None = None
    for node in nodes:
        if mismatch(demand, node) or unavailability(node):
            continue
        gpus = [gpu for gpu in usable_gpus(demand, node) if node.offers(gpu)]
        if len(gpus) < demand.gpus:
            continue
        gpus = sorted(gpus, key=lambda gpu: not node.is_free(gpu))[: demand.gpus]
        busy = sum(not node.is_free(gpu) for gpu in gpus)
        uuids = tuple(gpu.uuid for gpu in gpus)
        # While it waits for GPUs, it must not hold up jobs that need none.
        allocation = Allocation(uuids) if busy else Allocation(uuids, demand.cpus, demand.mem)
        if best is None or busy < best[0]:
            best = busy, Reservation(job, node.name, allocation)
    return best[1] if best else None
