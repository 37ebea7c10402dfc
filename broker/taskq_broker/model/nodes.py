"""What the broker knows of a node, and what it has promised there."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from taskq_broker.model.bookings import Booking
from taskq_broker.model.jobs import Attempt, Job
from taskq_protocol.messages.attempts import Allocation, Measured, Relayed
from taskq_protocol.messages.nodes import GpuInfo, NodeReport
from taskq_protocol.messages.relays import RelayProfile, shown_name


class RelayRecord(Struct, frozen=True):
    owner: str | None  # None if it is shared
    host: str  # the node whose agent runs it
    profile: RelayProfile


class NodeRecord(Struct, kw_only=True, omit_defaults=True):
    """The part that the ledger stores, so that an absent node is still known."""

    name: str
    report: NodeReport
    drained: str | None = None  # by whom, and why
    drained_gpus: dict[str, str] = {}  # the same, by UUID
    relay: RelayRecord | None = None
    session: str | None = None  # its latest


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
    preemptible: dict[str, None] = field(default_factory=dict)  # the keys of such tenants
    cpus_held: int = 0
    mem_held: int = 0
    resources_held: Counter[str] = field(default_factory=Counter)
    gpus_held: dict[str, list[str]] = field(default_factory=dict)  # UUID: keys
    measured: dict[str, Measured] = field(default_factory=dict)  # the latest, by key
    set_aside: dict[str, str] = field(default_factory=dict)  # why each GPU is, by UUID
    bookings: tuple[Booking, ...] = ()  # that are not over, the earliest first
    undelivered: list[str] = field(default_factory=list)  # launches that never left the broker
    words: dict[str, Relayed] = field(default_factory=dict)  # its latest on each attempt, by key

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def shown_name(self) -> str:
        return shown_name(self.name)

    @property
    def relay(self) -> RelayRecord | None:
        return self.record.relay

    @property
    def host(self) -> str:
        return self.relay.host if self.relay else self.name

    @property
    def report(self) -> NodeReport:
        return self.record.report

    @property
    def connected(self) -> bool:
        return self.boot is not None

    def offers(self, gpu: GpuInfo) -> bool:
        """Whether nothing but our own jobs could keep the GPU from the next one."""
        return gpu.state == "free" and not self.withholds(gpu)

    def will_offer(self, gpu: GpuInfo) -> bool:
        return gpu.state in ("free", "settling") and not self.withholds(gpu)

    def withholds(self, gpu: GpuInfo) -> str | None:
        """Why the broker keeps the GPU from jobs, whatever its agent says of it."""
        return self.record.drained_gpus.get(gpu.uuid) or self.set_aside.get(gpu.uuid)

    def gone_by(self, start: float, time_limit: float | None, grace: float | None) -> float:
        """When a job that starts here at `start` is sure to have left."""
        if time_limit is None:
            return float("inf")
        return start + time_limit + (self.report.kill_grace if grace is None else grace)

    def end_of(self, key: str, now: float) -> float:
        _, job, attempt = self.tenants[key]
        if job is None or attempt is None:
            return float("inf")
        return self.gone_by(attempt.started_at or now, job.time_limit, attempt.grace)

    def stated_end_of(self, key: str, now: float) -> float:
        """A reservation that went by a long default would let long jobs in ahead of its own."""
        job = self.tenants[key].job
        return self.end_of(key, now) if job and job.stated_limit else float("inf")

    def cleared_by(self, now: float) -> float:
        """When its preemptible jobs are sure to have left, if they are told to now."""
        attempts = (self.tenants[key].attempt for key in self.preemptible)
        return max((self.gone_by(now, 0, each.grace) for each in attempts if each), default=now)

    def admit(self, key: str, tenant: Tenant) -> None:
        self.tenants[key] = tenant
        self._count(tenant.allocation, 1)
        if tenant.attempt and tenant.attempt.preemptible:
            self.preemptible[key] = None
        for uuid in dict.fromkeys(tenant.allocation.gpus):
            self.gpus_held.setdefault(uuid, []).append(key)

    def evict(self, key: str) -> None:
        allocation = self.tenants.pop(key).allocation
        self._count(allocation, -1)
        self.preemptible.pop(key, None)
        self.measured.pop(key, None)
        self.words.pop(key, None)
        for uuid in dict.fromkeys(allocation.gpus):
            self.gpus_held[uuid].remove(key)
            if not self.gpus_held[uuid]:
                del self.gpus_held[uuid]

    def _count(self, allocation: Allocation, sign: int) -> None:
        self.cpus_held += sign * allocation.cpus
        self.mem_held += sign * allocation.mem
        for name, count in allocation.resources:
            self.resources_held[name] += sign * count
