"""Which GPUs there are, what CUDA calls them, and which the agent may hand out."""

from collections.abc import Collection

from msgspec.structs import replace

from taskq_agent.gpus.readings import Reading, Sample


class Inventory:
    """Remembers each GPU, so that one that is lost, or a driver that hangs, hides none."""

    def __init__(self, excluded: Collection[int], visible_devices: str | None) -> None:
        self._excluded = excluded
        self._visible_devices = visible_devices
        self._known: dict[int, Reading] = {}
        self._ordinals: dict[str, int] = {}

    def complete(self, sample: Sample) -> list[Reading]:
        """A reading with a UUID for every GPU that was ever seen."""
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
        self._known = {
            gpu.index: Reading(gpu.index, gpu.uuid, gpu.bus, gpu.model, gpu.memory_total_mib)
            for gpu in gpus
        }
        by_bus = sorted(gpus, key=lambda gpu: gpu.bus or "") if all(g.bus for g in gpus) else gpus
        self._ordinals = {str(gpu.uuid): ordinal for ordinal, gpu in enumerate(by_bus)}
        return gpus

    def ordinal(self, uuid: str) -> int:
        """The GPU's number under CUDA_DEVICE_ORDER=PCI_BUS_ID."""
        return self._ordinals[uuid]

    def exclusion(self, gpu: Reading) -> str | None:
        if gpu.index in self._excluded:
            return "excluded in config.toml"
        if not self._is_visible(str(gpu.uuid)):
            return "hidden by the agent's CUDA_VISIBLE_DEVICES"
        return "in MIG mode" if gpu.mig else None

    def _is_visible(self, uuid: str) -> bool:
        if self._visible_devices is None:
            return True
        for entry in map(str.strip, self._visible_devices.split(",")):
            if not (entry.isdecimal() or entry.startswith(("GPU-", "MIG-"))):
                break  # as CUDA does at the first entry that is not valid
            if entry == str(self.ordinal(uuid)) or uuid.startswith(entry):
                return True
        return False
