"""Whether a node could ever run a demand, and whether enough is free for it now."""

from enum import IntEnum, auto
from typing import NamedTuple

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room.capacity import Capacity, Device
from taskq_protocol.values.gpu_models import is_model
from taskq_protocol.values.units import MIB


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
    RESOURCE = auto()
    CPUS = auto()
    MEMORY = auto()
    FEATURES = auto()


class Rejection(NamedTuple):
    lack: Lack
    has: int = 0
    resource: str = ""
    needs: int = 0  # of memory


def objection(demand: Demand, node: Node) -> Rejection | None:
    """Why the job may not run on the node, whatever room there is."""
    report = node.report
    if node.relay or demand.preference(node.name) is None:
        return Rejection(Lack.NOT_NAMED)
    if demand.beside and demand.beside != (node.name,):
        return Rejection(Lack.NOT_NAMED)
    if report.only_user not in (None, demand.user):
        return Rejection(Lack.USER)
    if demand.user == "root" and not report.allow_root:
        return Rejection(Lack.USER)
    if report.beside_broker and demand.doubted not in (None, node.name):
        return Rejection(Lack.TRUST)
    if any(name == node.name for name, _ in demand.unfit_nodes):
        return Rejection(Lack.UNFIT)
    if demand.features_beyond(report.features):
        return Rejection(Lack.FEATURES, len(report.features))
    return None


def unavailability(node: Node) -> Rejection | None:
    if not node.connected:
        return Rejection(Lack.UNREACHABLE)
    if node.record.drained:
        return Rejection(Lack.DRAINED)
    return Rejection(Lack.OUT_OF_ORDER) if node.report.problem else None


def shortage(demand: Demand, node: str, capacity: Capacity) -> Rejection | None:
    if demand.gpus and (gpus := len(fitting_gpus(demand, node, capacity))) < demand.gpus:
        return Rejection(Lack.GPUS, gpus)
    for name, count in demand.resources:
        if (free := dict(capacity.resources).get(name, 0)) < count:
            return Rejection(Lack.RESOURCE, free, name)
    if capacity.cpus < demand.cpus:
        return Rejection(Lack.CPUS, capacity.cpus)
    ram = ram_needed(demand, capacity)
    return Rejection(Lack.MEMORY, capacity.mem, needs=ram) if capacity.mem < ram else None


def ram_needed(demand: Demand, capacity: Capacity) -> int:
    if not demand.shares:
        return demand.mem
    share = max((demand.mib_of(gpu.total_mib) for gpu in capacity.gpus if gpu.unified), default=0)
    return demand.mem + demand.gpus * share * MIB


def fitting_gpus(demand: Demand, node: str, capacity: Capacity) -> list[int]:
    """Positions in `capacity.gpus`."""
    return [
        position
        for position, gpu in enumerate(capacity.gpus)
        if gpu.free and gpu.free >= demand.mib_of(gpu.total_mib) and suits(demand, node, gpu)
    ]


def suits(demand: Demand, node: str, gpu: Device) -> bool:
    if gpu.excluded or (demand.exclude_gpus and demand.excludes(node, gpu.gpu_index)):
        return False
    if gpu.mig and demand.gpus > 1:  # CUDA gives a process one MIG instance at most
        return False
    least = max(demand.min_gpu_mem or 0, demand.gpu_mem or 0)
    if least and gpu.nominal_mib * MIB < least:
        return False
    return not demand.gpu_models or is_model(gpu.model, demand.gpu_models)
