"""What is free on a node, as a value: now, or with some attempts gone and others added."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from taskq_broker.model.nodes import Node
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.messages.nodes import GpuInfo
from taskq_protocol.values.gpu_models import nominal_mib
from taskq_protocol.values.units import MIB

# Stands for the size of a GPU that does not tell its own, so that fractions still add up.
_UNTOLD_MIB = 1000


class Device(NamedTuple):
    free: int  # MiB
    total_mib: int
    gpu_index: int
    model: str
    sized: bool
    ours: bool  # it will be free once our own jobs have left
    excluded: bool
    mig: bool
    island: int | None
    numa: int | None
    unified: bool

    @property
    def nominal_mib(self) -> int:
        return nominal_mib(self.total_mib, self.model) if self.sized else 0


class Capacity(NamedTuple):
    """What is free on a node. It is equal for nodes in one state. `gpus` follows the report."""

    gpus: tuple[Device, ...]
    cpus: int
    mem: int
    resources: tuple[tuple[str, int], ...]

    def within(self, other: "Capacity") -> "Capacity":
        """What is free in both."""
        return Capacity(
            tuple(map(min, self.gpus, other.gpus)),
            min(self.cpus, other.cpus),
            min(self.mem, other.mem),
            tuple(map(min, self.resources, other.resources)),
        )


class Projection(NamedTuple):
    """A node as it would be without some attempts, and with some that are only promised."""

    node: Node
    without: Collection[str] = ()
    promised: Sequence[Allocation] = ()
    settled: bool = False  # the GPUs that jobs have just left count as free

    def free_capacity(self) -> Capacity:
        node, report = self.node, self.node.report
        cpus, mem = report.cpus - node.cpus_held, report.memory - node.mem_held
        if any(gpu.unified for gpu in report.gpus):
            mem = report.memory - sum(
                ram_of(node, each.allocation) for each in node.tenants.values()
            )
        resources = {name: n - node.resources_held[name] for name, n in report.resources.items()}
        gone = [(node.tenants[key].allocation, 1) for key in self.without]
        for allocation, sign in gone + [(each, -1) for each in self.promised]:
            cpus += sign * allocation.cpus
            mem += sign * ram_of(node, allocation)
            for name, count in allocation.resources:
                if name in resources:
                    resources[name] += sign * count
        return Capacity(
            tuple(_device(gpu, self.free_mib(gpu), node.will_offer(gpu)) for gpu in report.gpus),
            max(0, cpus),
            max(0, mem),
            tuple(sorted((name, max(0, count)) for name, count in resources.items())),
        )

    def free_mib(self, gpu: GpuInfo) -> int:
        """Each job counts for the larger of what it reserved and what it uses."""
        node, total_mib = self.node, total_mib_of(gpu)
        if not (node.will_offer(gpu) if self.settled else node.offers(gpu)):
            return 0
        keys = node.gpus_held.get(gpu.uuid, ())
        staying = [node.tenants[key] for key in keys if key not in self.without]
        taken = 0
        for tenant in staying:
            used = gpu.memory_of(str(tenant.job.id)) if tenant.job and gpu.memory_total_mib else 0
            taken += max(tenant.allocation.mib_of(gpu.uuid) or total_mib, used)
        if staying and len(staying) == len(keys):  # some drivers tell only the sum
            taken = max(taken, gpu.compute_memory_mib)
        for allocation in self.promised:
            if gpu.uuid in allocation.gpus:
                taken += allocation.mib_of(gpu.uuid) or total_mib
        return 0 if taken and gpu.exclusive else max(0, total_mib - taken)


def total_mib_of(gpu: GpuInfo) -> int:
    return max(gpu.memory_total_mib or _UNTOLD_MIB, 1)


def ram_of(node: Node, allocation: Allocation) -> int:
    """In bytes. A share of a GPU with unified memory comes out of the node's RAM."""
    shares = (allocation.mib_of(gpu.uuid) or 0 for gpu in node.report.gpus if gpu.unified)
    return allocation.mem + (MIB * sum(shares) if allocation.gpu_mib else 0)


def total_capacity(node: Node) -> Capacity:
    """All that the node has, whoever is using it."""
    report = node.report
    gpus = tuple(_device(gpu, total_mib_of(gpu), True) for gpu in report.gpus)
    return Capacity(gpus, report.cpus, report.memory, tuple(sorted(report.resources.items())))


def _device(gpu: GpuInfo, free: int, ours: bool) -> Device:
    return Device(
        free,
        total_mib_of(gpu),
        gpu.index,
        gpu.model or "",
        bool(gpu.memory_total_mib),
        ours,
        gpu.state == "excluded",
        gpu.mig is not None,
        gpu.island,
        gpu.numa,
        gpu.unified,
    )
