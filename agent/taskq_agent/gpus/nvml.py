"""The probe process. It calls NVML, which can hang or crash, so that the agent need not."""

import signal
import socket
import time
from collections.abc import Callable
from typing import Any

import pynvml

from taskq_agent.gpus.readings import ProcessReading, Reading, Sample
from taskq_agent.gpus.wiring import islands, numa_node
from taskq_protocol.codec import pack
from taskq_protocol.spawning import end_with_parent, set_process_name
from taskq_protocol.units import MIB, counted

# A reset GPU may need a new nvmlInit, but frequent ones have hung drivers.
_RETRY_LOST_GPU_SECONDS = 300

_UNANSWERED = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)


def main(arguments: list[str]) -> None:
    set_process_name("taskq-probe")
    end_with_parent(signal.SIGKILL)
    agent = socket.socket(fileno=0)
    driver, started = None, time.monotonic()
    while agent.recv(16):
        try:
            if driver is None:
                pynvml.nvmlInit()
                driver = pynvml.nvmlSystemGetDriverVersion()
            gpus = [_read(index) for index in range(pynvml.nvmlDeviceGetCount())]
            linked = islands(tuple(gpu.index for gpu in gpus if gpu.bus))
            for gpu in gpus:
                gpu.island = linked.get(gpu.index)
            overdue = time.monotonic() - started > _RETRY_LOST_GPU_SECONDS
            sample = Sample(gpus, driver, last=overdue and not all(gpu.uuid for gpu in gpus))
        except pynvml.NVMLError as error:
            absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
            sample = Sample(problem=None if absent else f"NVIDIA driver error: {error}", last=True)
        agent.send(pack(sample))
        if sample.last:
            return


def _read(index: int) -> Reading:
    """By index, since a look-up by UUID can fail when any GPU is lost."""
    gpu = Reading(index)
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        gpu.uuid = pynvml.nvmlDeviceGetUUID(handle)
        gpu.model = _optional(pynvml.nvmlDeviceGetName, handle)
        if pci := _optional(pynvml.nvmlDeviceGetPciInfo, handle):
            gpu.bus = f"{pci.domain:08x}:{pci.bus:02x}:{pci.device:02x}"
        _read_load(gpu, handle)
        _read_sensors(gpu, handle)
        if (_optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
            gpu.instances = _instances(index, handle)
        mode = _optional(pynvml.nvmlDeviceGetComputeMode, handle)
        gpu.exclusive = mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        gpu.numa, gpu.error = numa_node(index), _fault(handle, mode)
    except pynvml.NVMLError as error:
        gpu.error = str(error)
    return gpu


def _read_load(gpu: Reading, handle: Any) -> None:
    # Version 1 counts what the driver reserves as used.
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    if memory := memory or _optional(pynvml.nvmlDeviceGetMemoryInfo, handle):
        gpu.memory_total_mib, gpu.memory_used_mib = memory.total // MIB, memory.used // MIB
    compute = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if compute is not None:
        graphics = _optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or []
        by_pid = {each.pid: _process(each, graphics=True) for each in graphics}
        by_pid |= {each.pid: _process(each, graphics=False) for each in compute}
        gpu.processes = list(by_pid.values())


def _read_sensors(gpu: Reading, handle: Any) -> None:
    if rates := _optional(pynvml.nvmlDeviceGetUtilizationRates, handle):
        gpu.utilization = rates.gpu
    gpu.temperature = _cosmetic(
        pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU
    )
    if (milliwatts := _cosmetic(pynvml.nvmlDeviceGetPowerUsage, handle)) is not None:
        gpu.power_watts = round(milliwatts / 1000)


def _fault(handle: Any, compute_mode: int | None) -> str | None:
    # Volatile counts, so that a reset brings the GPU back.
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if errors := _optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected):
        return f"{counted(errors, 'uncorrected ECC error')}; it needs a reset"
    *_, pending, failed = _optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
    if failed or pending:
        return "row remapping failed" if failed else "row remapping is pending; it needs a reset"
    if compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return "its compute mode is Prohibited"
    return None


def _instances(index: int, parent: Any) -> list[Reading]:
    instances = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise
            continue
        instance = Reading(index, pynvml.nvmlDeviceGetUUID(handle), mig=slot)
        instance.model = _optional(pynvml.nvmlDeviceGetName, handle)
        _read_load(instance, handle)
        instances.append(instance)
    return instances


def _process(info: Any, *, graphics: bool) -> ProcessReading:
    return ProcessReading(info.pid, info.usedGpuMemory and info.usedGpuMemory // MIB, graphics)


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _UNANSWERED:
            return None
        raise


def _cosmetic(query: Callable[..., Any], *arguments: object) -> Any:
    """A sensor that fails says nothing of whether the GPU can work."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
