"""The probe process. It calls NVML, which can hang or crash, so that the agent need not."""

import os
import re
import signal
import socket
import time
from typing import Any

import pynvml

from taskq_agent.gpus.device_files import gpu_files, instance_files, jobs_may_see_others
from taskq_agent.gpus.process_lists import read_processes
from taskq_agent.gpus.queries import cosmetic, if_supported, optional
from taskq_agent.gpus.readings import Reading, Sample
from taskq_agent.gpus.wiring import islands, numa_node
from taskq_agent.gpus.xids import XidWatch
from taskq_protocol.host.spawning import end_with_parent, set_process_name
from taskq_protocol.values.units import MIB, counted
from taskq_protocol.wire.codec import pack

# A reset GPU may need a new nvmlInit, but frequent ones have hung drivers.
_RETRY_LOST_GPU_SECONDS = 300

# By name, since a discrete GPU can decline to tell its memory too.
_UNIFIED = re.compile(r"\b(GB10|Thor|Orin|Tegra)\b")
# Linux manages the memory of these, and what it keeps there as a cache counts as used.
_COHERENT = re.compile(r"\b(GH200|GB[23]00)\b")

_LINUX_DESKTOP_MIB = 1024
_WINDOWS_DESKTOP_MIB = 3072
_WSL_DEVICE = "/dev/dxg"


def main(arguments: list[str]) -> None:
    # `driver.py` has done both, unless an agent that runs on through an upgrade started this.
    set_process_name("taskq-probe")
    end_with_parent(signal.SIGKILL)
    agent = socket.socket(fileno=0)
    driver, xids, started = None, None, time.monotonic()
    while agent.recv(16):
        try:
            if driver is None:
                pynvml.nvmlInit()
                driver = optional(pynvml.nvmlSystemGetDriverVersion) or "unknown"
            gpus = [_read(index) for index in range(pynvml.nvmlDeviceGetCount())]
            xids = xids or XidWatch()
            xids.mark(gpus)
            linked = islands(tuple(gpu.index for gpu in gpus if gpu.bus))
            for gpu in gpus:
                gpu.island = linked.get(gpu.index)
            overdue = time.monotonic() - started > _RETRY_LOST_GPU_SECONDS
            sample = Sample(gpus, driver, last=overdue and not all(gpu.uuid for gpu in gpus))
            sample.jobs_may_see_others = jobs_may_see_others(len(gpus))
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
        gpu.model = optional(pynvml.nvmlDeviceGetName, handle)
        if pci := optional(pynvml.nvmlDeviceGetPciInfo, handle):
            gpu.bus = f"{pci.domain:08x}:{pci.bus:02x}:{pci.device:02x}"
        if (minor := cosmetic(pynvml.nvmlDeviceGetMinorNumber, handle)) is not None:
            gpu.files = gpu_files(minor)
        windows = _is_under_windows(handle)
        _read_use(gpu, handle)
        _read_sensors(gpu, handle, windows)
        gpu.unlisted_desktop_mib = _unlisted_desktop(gpu, handle, windows)
        if (optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
            gpu.instances = _instances(gpu, handle)
        mode = optional(pynvml.nvmlDeviceGetComputeMode, handle)
        gpu.exclusive = mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
        gpu.numa, gpu.fault = numa_node(index), _fault(handle, mode)
    except pynvml.NVMLError as error:
        gpu.error = str(error)
        gpu.forbidden = not gpu.uuid and error.value == pynvml.NVML_ERROR_NO_PERMISSION
    except UnicodeDecodeError:
        gpu.error = "the driver gives garbage for its UUID"
    return gpu


def _is_under_windows(handle: Any) -> bool:
    model = cosmetic(pynvml.nvmlDeviceGetCurrentDriverModel, handle)
    return model == pynvml.NVML_DRIVER_WDDM or os.path.exists(_WSL_DEVICE)


def _read_use(gpu: Reading, handle: Any) -> None:
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    gpu.counts_reserved = memory is None
    memory = memory or if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    if memory and memory.total:
        gpu.memory_total_mib, gpu.memory_used_mib = memory.total // MIB, memory.used // MIB
    read_processes(gpu, handle)
    gpu.unified = bool(_UNIFIED.search(gpu.model or ""))
    if gpu.lists_compute and (gpu.unified or _COHERENT.search(gpu.model or "")):
        gpu.memory_used_mib = sum(each.memory_mib or 0 for each in gpu.processes)


def _read_sensors(gpu: Reading, handle: Any, windows: bool) -> None:
    gpu.temperature = cosmetic(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU)
    if (milliwatts := cosmetic(pynvml.nvmlDeviceGetPowerUsage, handle)) is not None:
        gpu.power_watts = round(milliwatts / 1000)
    # A GPU whose firmware has crashed still tells its memory, but fails on every sensor.
    alive = windows or gpu.temperature is not None or gpu.power_watts is not None
    ask = optional if alive else if_supported
    if rates := ask(pynvml.nvmlDeviceGetUtilizationRates, handle):
        gpu.utilization = rates.gpu


def _unlisted_desktop(gpu: Reading, handle: Any, windows: bool) -> int:
    """WSL2 lists none of Windows' processes, and a container may list none of its host's."""
    listed = any(each.graphics for each in gpu.processes)
    if not windows and (listed or not cosmetic(pynvml.nvmlDeviceGetDisplayActive, handle)):
        return 0
    most = _WINDOWS_DESKTOP_MIB if windows else _LINUX_DESKTOP_MIB
    return min(most, (gpu.memory_total_mib or 0) // 3)


def _fault(handle: Any, compute_mode: int | None) -> str | None:
    # Volatile counts, so that a reset brings the GPU back.
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if errors := optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected):
        return f"{counted(errors, 'uncorrected ECC error')}; it needs a reset"
    *_, pending, failed = optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0)
    if failed or pending:
        return "row remapping failed" if failed else "row remapping is pending; it needs a reset"
    if compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return "its compute mode is Prohibited"
    return None


def _instances(gpu: Reading, parent: Any) -> list[Reading]:
    instances = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot)
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NOT_FOUND:
                raise
            continue
        instance = Reading(gpu.index, pynvml.nvmlDeviceGetUUID(handle), mig=slot)
        instance.model = optional(pynvml.nvmlDeviceGetName, handle)
        gpu_instance = cosmetic(pynvml.nvmlDeviceGetGpuInstanceId, handle)
        part = cosmetic(pynvml.nvmlDeviceGetComputeInstanceId, handle)
        if gpu.files and None not in (gpu_instance, part):
            instance.files = instance_files(gpu.files[0], gpu_instance, part)
        _read_use(instance, handle)
        instances.append(instance)
    return instances
