"""Which GPUs there are, what CUDA calls them, and which the agent may hand out."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from taskq_agent.gpus.readings import DeviceFile, Reading, Sample

EXCLUDED = "excluded in config.toml"


def from_zero(count: int) -> str:
    return ",".join(map(str, range(count)))


class Inventory:
    """Remembers each GPU, so that one that is lost, or a driver that hangs, hides none."""

    def __init__(self, excluded: Collection[int], visible_devices: str | None) -> None:
        self.excluded = excluded
        self._visible_devices = visible_devices
        self._known: dict[int, Reading] = {}
        self._ordinals: dict[int, int] = {}
        self._places: dict[str, int] = {}  # by UUID, in the order of the bus
        self._devices: dict[str, Reading] = {}
        self._numbers_hold = True
        self.has_mps = False  # a server that is no job's own

    def devices(self, sample: Sample) -> list[Reading]:
        """A reading with a UUID for every GPU ever seen, or for its MIG instances instead."""
        readings = {gpu.index: gpu for gpu in sample.gpus}
        present = {gpu.uuid for gpu in sample.gpus}
        for index, known in self._known.items():
            if known.uuid in present or (index in readings and readings[index].uuid):
                continue
            error = readings[index].error if index in readings else None
            readings[index] = replace(known, error=error or sample.problem or "it has disappeared")
        gpus = [readings[index] for index in sorted(readings)]
        for gpu in gpus:
            gpu.uuid = gpu.uuid or f"unknown-{gpu.index}"
        self._known = {gpu.index: _identity(gpu) for gpu in gpus}
        counted = [gpu for gpu in gpus if not gpu.forbidden]
        if all(gpu.bus for gpu in counted):
            counted.sort(key=lambda gpu: gpu.bus or "")
        self._ordinals = {gpu.index: ordinal for ordinal, gpu in enumerate(counted)}
        self._numbers_hold = not sample.jobs_may_see_others and _cuda_numbers_alike(gpus)

        devices = [device for gpu in gpus for device in _instances(gpu) or [gpu]]
        self._places = {str(each.uuid): self._ordinals.get(each.index, -1) for each in devices}
        self._devices = {str(each.uuid): each for each in devices}
        return devices

    def files(self, uuids: Iterable[str]) -> frozenset[DeviceFile]:
        return frozenset(file for uuid in uuids for file in self._devices[uuid].files)

    def parent(self, uuid: str) -> str | None:
        """The UUID of the GPU that a MIG instance is part of."""
        device = self._devices[uuid]
        return None if device.mig is None else self._known[device.index].uuid

    def in_order(self, uuids: Iterable[str]) -> list[str]:
        return sorted(uuids, key=self._places.__getitem__)

    def note_mps(self, served: Collection[str]) -> None:
        """An MPS server that was given only some GPUs numbers those anew for its clients."""
        self.has_mps = bool(served)
        if 0 < len(served) < len(self._places):
            self._numbers_hold = False

    def visible_devices(self, uuids: Iterable[str]) -> str:
        """CUDA_VISIBLE_DEVICES under CUDA_DEVICE_ORDER=PCI_BUS_ID, for a job that can open all.

        Numbers wherever they are sure, since DeepSpeed and older vLLM fail on UUIDs.
        """
        ordered = self.in_order(uuids)
        return ",".join(str(self._places[each]) if self._numbers_hold else each for each in ordered)

    def exclusion(self, gpu: Reading) -> str | None:
        if gpu.index in self.excluded:
            return EXCLUDED
        if gpu.forbidden:
            return "closed to the agent, which may not open it"
        if not self._is_visible(gpu):
            return "hidden by the agent's CUDA_VISIBLE_DEVICES"
        return "in MIG mode, with no instances" if gpu.instances == [] else None

    def _is_visible(self, gpu: Reading) -> bool:
        if self._visible_devices is None:
            return True
        uuids = str(gpu.uuid), str(self._known[gpu.index].uuid)
        for entry in map(str.strip, self._visible_devices.split(",")):
            if not (entry.isdecimal() or entry.startswith(("GPU-", "MIG-"))):
                break  # as CUDA does at the first entry that is not valid
            if entry == str(self._ordinals[gpu.index]) or any(u.startswith(entry) for u in uuids):
                return True
        return False


def _cuda_numbers_alike(gpus: list[Reading]) -> bool:
    """CUDA skips a GPU that it cannot open, and moves or skips one in MIG mode."""
    if any(gpu.error or gpu.instances is not None for gpu in gpus):
        return False
    return len(gpus) == 1 or len({gpu.bus for gpu in gpus if gpu.bus}) == len(gpus)


def _instances(gpu: Reading) -> list[Reading]:
    return [
        replace(each, error=gpu.error, fault=gpu.fault, temperature=gpu.temperature, numa=gpu.numa)
        for each in gpu.instances or ()
    ]


def _identity(gpu: Reading) -> Reading:
    return Reading(
        index=gpu.index,
        uuid=gpu.uuid,
        bus=gpu.bus,
        model=gpu.model,
        memory_total_mib=gpu.memory_total_mib,
        mig=gpu.mig,
        instances=gpu.instances and [_identity(each) for each in gpu.instances],
        island=gpu.island,
        numa=gpu.numa,
        unified=gpu.unified,
        forbidden=gpu.forbidden,
    )
