"""What the broker knows of a node, and what it has promised there."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from taskq_broker.core.jobs import Attempt, Job
from taskq_protocol.attempts import Allocation
from taskq_protocol.nodes import GpuInfo, NodeReport


class NodeRecord(Struct, kw_only=True, omit_defaults=True):
    """The part that the ledger stores, so that an absent node is still known."""

    name: str
    report: NodeReport
    drained: str | None = None  # by whom, and why
    drained_gpus: dict[str, str] = {}  # the same, by UUID


class Tenant(NamedTuple):
    """An attempt on a node. One that the ledger does not know is left alone, but counted."""

    allocation: Allocation
    job: Job | None = None
    attempt: Attempt | None = None


@dataclass(slots=True, eq=False)
class Node:
    record: NodeRecord
    heard_at: float  # on the broker's monotonic clock, and no earlier than its start
    boot: str | None = None  # set while its agent is connected
    tenants: dict[str, Tenant] = field(default_factory=dict)
    cpus_held: int = 0
    mem_held: int = 0
    gpus_held: dict[str, list[str]] = field(default_factory=dict)  # UUID: keys

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def report(self) -> NodeReport:
        return self.record.report

    @property
    def connected(self) -> bool:
        return self.boot is not None

    @property
    def cpus_free(self) -> int:
        return max(0, self.report.cpus - self.cpus_held)

    @property
    def mem_free(self) -> int:
        return max(0, self.report.memory - self.mem_held)

    def offers(self, gpu: GpuInfo) -> bool:
        """Whether nothing but our own jobs could keep the GPU from the next one."""
        return gpu.state == "free" and gpu.uuid not in self.record.drained_gpus

    def is_free(self, gpu: GpuInfo) -> bool:
        return gpu.uuid not in self.gpus_held and self.offers(gpu)

    def admit(self, key: str, tenant: Tenant) -> None:
        self.tenants[key] = tenant
        self.cpus_held += tenant.allocation.cpus
        self.mem_held += tenant.allocation.mem
        for uuid in dict.fromkeys(tenant.allocation.gpus):
            self.gpus_held.setdefault(uuid, []).append(key)

    def evict(self, key: str) -> None:
        allocation = self.tenants.pop(key).allocation
        self.cpus_held -= allocation.cpus
        self.mem_held -= allocation.mem
        for uuid in dict.fromkeys(allocation.gpus):
            self.gpus_held[uuid].remove(key)
            if not self.gpus_held[uuid]:
                del self.gpus_held[uuid]
