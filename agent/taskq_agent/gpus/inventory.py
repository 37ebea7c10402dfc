"""Which GPUs there are, what CUDA calls them, and which the agent may hand out."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from taskq_agent.gpus.readings import Reading, Sample


class Inventory:
    """Remembers each GPU, so that one that is lost, or a driver that hangs, hides none."""

    def __init__(self, excluded: Collection[int], visible_devices: str | None) -> None:
        self._excluded = excluded
        self._visible_devices = visible_devices
        self._known: dict[int, Reading] = {}
        self._ordinals: dict[int, int] = {}
        self._cuda_names: dict[str, str] = {}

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
        by_bus = sorted(gpus, key=lambda gpu: gpu.bus or "") if all(g.bus for g in gpus) else gpus
        self._ordinals = {gpu.index: ordinal for ordinal, gpu in enumerate(by_bus)}

        devices = [device for gpu in gpus for device in _instances(gpu) or [gpu]]
        self._cuda_names = {
            str(each.uuid): str(self._ordinals[each.index] if each.mig is None else each.uuid)
            for each in devices
        }
        return devices

    def visible_devices(self, uuids: Iterable[str]) -> str:
        """CUDA_VISIBLE_DEVICES under CUDA_DEVICE_ORDER=PCI_BUS_ID. MIG instances go by UUID."""
        names = [self._cuda_names[uuid] for uuid in uuids]
        return ",".join(sorted(names, key=lambda name: (len(name), name)))

    def exclusion(self, gpu: Reading) -> str | None:
        if gpu.index in self._excluded:
            return "excluded in config.toml"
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


def _instances(gpu: Reading) -> list[Reading]:
    return [
        replace(each, error=gpu.error or each.error, temperature=gpu.temperature, numa=gpu.numa)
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
    )
