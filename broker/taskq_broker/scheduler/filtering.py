"""Whether a node could ever run a demand, and whether it can now."""

from enum import IntEnum, auto
from typing import NamedTuple

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.demand import Demand
from taskq_protocol.attempts import Allocation
from taskq_protocol.nodes import GpuInfo


class Lack(IntEnum):
    """Why a node is passed over. The later, the closer it came."""

    NOT_NAMED = auto()
    USER = auto()
    TRUST = auto()
    UNFIT = auto()
    UNREACHABLE = auto()
    DRAINED = auto()
    OUT_OF_ORDER = auto()
    GPUS = auto()
    CPUS = auto()
    MEMORY = auto()


class Rejection(NamedTuple):
    lack: Lack
    has: int = 0


def usable_gpus(demand: Demand, node: Node) -> list[GpuInfo]:
    return [
        gpu
        for gpu in node.report.gpus
        if gpu.state != "excluded" and not demand.excludes(node.name, gpu.index)
    ]


def free_gpus(demand: Demand, node: Node, withheld: Allocation) -> list[GpuInfo]:
    usable = usable_gpus(demand, node) if demand.gpus else []
    return [gpu for gpu in usable if node.is_free(gpu) and gpu.uuid not in withheld.gpus]


def mismatch(demand: Demand, node: Node) -> Rejection | None:
    """Why the node could not run the demand even if it were up and idle."""
    report = node.report
    if demand.preference(node.name) is None:
        return Rejection(Lack.NOT_NAMED)
    if report.only_user not in (None, demand.user):
        return Rejection(Lack.USER)
    if demand.user == "root" and not report.allow_root:
        return Rejection(Lack.USER)
    if report.beside_broker and demand.doubted not in (None, node.name):
        return Rejection(Lack.TRUST)
    if any(name == node.name for name, _ in demand.unfit_nodes):
        return Rejection(Lack.UNFIT)
    gpus = len(usable_gpus(demand, node)) if demand.gpus else 0
    return _compare(demand, gpus, report.cpus, report.memory)


def unavailability(node: Node) -> Rejection | None:
    if not node.connected:
        return Rejection(Lack.UNREACHABLE)
    if node.record.drained:
        return Rejection(Lack.DRAINED)
    return Rejection(Lack.OUT_OF_ORDER) if node.report.problem else None


def shortage(demand: Demand, node: Node, withheld: Allocation) -> Rejection | None:
    """Why a node that suits the demand cannot start it now, with `withheld` kept for another."""
    return unavailability(node) or _compare(
        demand,
        len(free_gpus(demand, node, withheld)),
        max(0, node.cpus_free - withheld.cpus),
        max(0, node.mem_free - withheld.mem),
    )


def _compare(demand: Demand, gpus: int, cpus: int, mem: int) -> Rejection | None:
    if gpus < demand.gpus:
        return Rejection(Lack.GPUS, gpus)
    if cpus < demand.cpus:
        return Rejection(Lack.CPUS, cpus)
    return Rejection(Lack.MEMORY, mem) if mem < demand.mem else None
