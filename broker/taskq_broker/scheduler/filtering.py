"""Whether a node could ever run a demand, and whether a room can take it now."""

import re
from enum import IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.rooms import Device, Room
from taskq_protocol.units import MIB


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


class Rejection(NamedTuple):
    lack: Lack
    has: int = 0
    resource: str = ""


def objection(demand: Demand, node: Node) -> Rejection | None:
    """Why the job may not run on the node, whatever room there is."""
    report = node.report
    if node.relay or demand.preference(node.name) is None:
        return Rejection(Lack.NOT_NAMED)
    if report.only_user not in (None, demand.user):
        return Rejection(Lack.USER)
    if demand.user == "root" and not report.allow_root:
        return Rejection(Lack.USER)
    if report.beside_broker and demand.doubted not in (None, node.name):
        return Rejection(Lack.TRUST)
    if any(name == node.name for name, _ in demand.unfit_nodes):
        return Rejection(Lack.UNFIT)
    return None


def unavailability(node: Node) -> Rejection | None:
    if not node.connected:
        return Rejection(Lack.UNREACHABLE)
    if node.record.drained:
        return Rejection(Lack.DRAINED)
    return Rejection(Lack.OUT_OF_ORDER) if node.report.problem else None


def shortage(demand: Demand, node: str, room: Room) -> Rejection | None:
    if demand.gpus and (gpus := len(fitting_gpus(demand, node, room))) < demand.gpus:
        return Rejection(Lack.GPUS, gpus)
    for name, count in demand.resources:
        if (free := dict(room.resources).get(name, 0)) < count:
            return Rejection(Lack.RESOURCE, free, name)
    if room.cpus < demand.cpus:
        return Rejection(Lack.CPUS, room.cpus)
    return Rejection(Lack.MEMORY, room.mem) if room.mem < demand.mem else None


def fitting_gpus(demand: Demand, node: str, room: Room) -> list[int]:
    """Positions in `room.gpus`."""
    return [
        position
        for position, gpu in enumerate(room.gpus)
        if gpu.free and gpu.free >= demand.mib_of(gpu.capacity) and suits(demand, node, gpu)
    ]


def suits(demand: Demand, node: str, gpu: Device) -> bool:
    if gpu.excluded or (demand.exclude_gpus and demand.excludes(node, gpu.gpu_index)):
        return False
    if gpu.mig and demand.gpus > 1:  # CUDA gives a process one MIG instance at most
        return False
    least = max(demand.min_gpu_mem or 0, demand.gpu_mem or 0)
    if least and (not gpu.sized or gpu.capacity * MIB < least):
        return False
    return not demand.gpu_models or is_model(gpu.model, demand.gpu_models)


@lru_cache(maxsize=4096)
def is_model(model: str, wanted: tuple[str, ...]) -> bool:
    """By whole words, so that A10 is not A100. `RTX 4090` and `rtx4090` are the same."""
    words = _words(model)
    runs = {"".join(words[first:end]) for end in range(len(words) + 1) for first in range(end)}
    return any("".join(_words(each)) in runs for each in wanted)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
