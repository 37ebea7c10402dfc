"""An attempt's GPUs: checked once more, locked against other servers, and named to CUDA."""

from typing import Protocol

from taskq_agent.executor import Declined
from taskq_agent.gpus.inventory import from_zero
from taskq_agent.gpus.locks import GpuLocks
from taskq_agent.gpus.monitor import GpuMonitor
from taskq_agent.local.claims import Claim
from taskq_agent.local.devices.isolation import GpuIsolation
from taskq_agent.local.records import End
from taskq_agent.local.steps.step import Draft, Step
from taskq_agent.settings import Settings
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.values.job_variables import DEVICE_ORDER, GPU_UUIDS, VISIBLE_DEVICES


class Holder(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def job(self) -> str: ...
    @property
    def user(self) -> str: ...
    @property
    def allocation(self) -> Allocation: ...


class GpuStep(Step):
    def __init__(self, monitor: GpuMonitor, isolation: GpuIsolation, settings: Settings) -> None:
        self._monitor, self._isolation, self._settings = monitor, isolation, settings
        self._locks = GpuLocks()
        self._holders: dict[str, Holder] = {}
        self._around: dict[str, Holder] = {}  # from before a prolog until after its epilog

    def prepare(self, draft: Draft) -> None:
        claim, uuids = draft.claim, draft.claim.allocation.gpus
        for uuid in uuids:
            self._take(uuid, claim)
            draft.descriptors += self._locks.descriptors(uuid)
        self.recover(claim)
        claim.environment[DEVICE_ORDER] = "PCI_BUS_ID"
        self._name_gpus(claim)

    def recover(self, claim: Claim) -> None:
        if claim.allocation.gpus:
            self._holders[claim.key] = claim

    def maintain(self) -> None:
        """After a restart a lock is a keeper's alone, and becomes ours again if that one goes."""
        holders = self._all().values()
        self._locks.keep_only({uuid: it.user for it in holders for uuid in it.allocation.gpus})

    def release(self, claim: Claim, end: End | None) -> None:
        self._holders.pop(claim.key, None)
        self.maintain()
        if end:
            self._note_release(claim)

    def reserve(self, holder: Holder) -> None:
        """Ahead of the launch, so that no prolog touches an outsider's GPU. Raises Declined."""
        try:
            for uuid in holder.allocation.gpus:
                self._take(uuid, holder)
            self.keep(holder)
        finally:
            self.maintain()

    def keep(self, holder: Holder) -> None:
        """Until `let_go`, whatever becomes of its attempt."""
        self._around[holder.key] = holder
        self.maintain()

    def let_go(self, holder: Holder) -> None:
        del self._around[holder.key]
        self.maintain()
        self._note_release(holder)

    def jobs_holding(self, uuid: str) -> list[str]:
        return [each.job for each in self._all().values() if uuid in each.allocation.gpus]

    def _all(self) -> dict[str, Holder]:
        return self._around | self._holders

    def _note_release(self, holder: Holder) -> None:
        for uuid in holder.allocation.gpus:
            self._monitor.note_release(uuid, holder.job)

    def _name_gpus(self, claim: Claim) -> None:
        inventory, uuids = self._monitor.inventory, claim.allocation.gpus
        names = self._settings.config.gpu_names
        by_uuid, numbers = ",".join(inventory.in_order(uuids)), from_zero(len(uuids))
        devices = by_uuid if names == "uuids" else inventory.visible_devices(uuids)
        if names != "uuids" and self._isolation.proved and devices != numbers:
            devices = by_uuid
            # A common MPS server is outside the filter, and has numbers of its own.
            unsure = inventory.has_mps or any(map(inventory.parent, uuids))
            if self._isolation.renumbers and not unsure:
                if names == "numbers":
                    devices = numbers
                else:
                    claim.gpu_numbers = numbers
        claim.environment[VISIBLE_DEVICES] = devices
        if uuids:
            claim.environment[GPU_UUIDS] = by_uuid

    def _take(self, uuid: str, holder: Holder) -> None:
        gpu = self._monitor.gpus.get(uuid)
        if gpu is None or gpu.state != "free":
            raise Declined(f"GPU {gpu.label} is {gpu.message}" if gpu else f"{uuid} is gone")
        others = (each for key, each in self._all().items() if key != holder.key)
        shared = any(uuid in other.allocation.gpus for other in others)
        share = holder.allocation.mib_of(uuid) or 0
        if shared and gpu.compute_memory_mib + share > (gpu.memory_total_mib or float("inf")):
            raise Declined(f"the jobs on GPU {gpu.label} have left too little of its memory")
        if not self._locks.take(uuid, holder.user) and not shared:
            raise Declined("another taskq server has just taken a GPU")
