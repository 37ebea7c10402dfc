"""This machine's part of `taskq doctor`."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from taskq_agent.errands import Lookups
from taskq_agent.loop import Loop
from taskq_protocol.host.disks import disk_finding
from taskq_protocol.messages.checkups import Checkup, Finding
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.values.units import counted

_DISK_SECONDS = 3.0
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"

# By words that NVML, or the probe, uses for the trouble.
_DRIVER_REMEDIES = {
    "mismatch": "the driver was upgraded under its kernel module: drain the node and reboot it",
    "not loaded": "load it with `sudo modprobe nvidia`, or install it again for this kernel",
    "permission": "let the agent's user open /dev/nvidia*, as the `video` group often may",
    "not answered": "if `nvidia-smi` hangs too, reboot; if it is only slow, raise probe_timeout",
}
_GPU_REMEDIES = {
    "xid": "once no job is on it, `sudo nvidia-smi --gpu-reset -i {}`; then restart the agent",
    "reset": "once no job is on it, `sudo nvidia-smi --gpu-reset -i {}`, or reboot",
    "prohibited": "`sudo nvidia-smi -i {} -c DEFAULT`",
    "remapping failed": "its memory is worn out: have it replaced, and add {} to exclude_gpus",
}
_LAST_RESORT = "look for Xid errors in `sudo dmesg`; it most likely needs a reboot"


class Checkups:
    def __init__(self, loop: Loop, node: str, state: Path, logs: Path) -> None:
        self._loop, self._node = loop, node
        self._lookups = Lookups()
        tidy_logs = "run `taskq prune`, shorten keep_logs, or set log_dir to a larger disk"
        self._disks = [
            (f"the state of {node}", state, "free some space, or no job can start"),
            (f"the logs of {node}", logs, tidy_logs),
        ]

    def examine(self, report: NodeReport, then: Callable[[Checkup], None]) -> None:
        node, deadline = self._node, time.monotonic() + _DISK_SECONDS
        findings = list(_driver(node, report))
        if report.problem:
            remedy = "mend that; the node takes jobs again by itself"
            findings.append(Finding("nodes", "fault", f"{node}: {report.problem}", remedy))
        elif report.bars:
            remedy = f"mend that, and run `taskq undrain {node}`"
            findings.append(Finding("nodes", "warning", f"{node}: {report.bars[-1].why}", remedy))

        def await_disks() -> None:
            disks = [self._disk(*each, time.monotonic() > deadline) for each in self._disks]
            if all(disks):
                then(Checkup([*findings, *filter(None, disks)]))
            else:
                self._loop.later(0.1, await_disks)

        await_disks()

    def _disk(self, what: str, folder: Path, remedy: str, late: bool) -> Finding | None:
        try:
            return self._lookups.ask(what, "it", lambda: disk_finding(what, folder, remedy))
        except OSError as error:
            message = f"{what} ({folder}): {error.strerror}"
            return Finding("disk", "fault", message, "check its mount") if late else None


def _driver(node: str, report: NodeReport) -> Iterator[Finding]:
    if report.gpu_problem:
        remedy = _remedy(_DRIVER_REMEDIES, report.gpu_problem)
        yield Finding("driver", "fault", f"{node}: {report.gpu_problem}", remedy)
    elif report.probing:
        yield Finding("driver", "warning", f"{node}: no answer yet", "ask again in a moment")
    elif report.driver:
        yield Finding(
            "driver", "ok", f"{report.driver} on {node}, with {counted(len(report.gpus), 'GPU')}"
        )
        yield from _gpus(node, report)
    elif _has_nvidia_card():
        yield Finding(
            "driver",
            "fault",
            f"{node} has an NVIDIA GPU, but the agent cannot load libnvidia-ml.so.1",
            "install the driver, or start the container with --gpus all; then restart the agent",
        )
    else:
        yield Finding("driver", "ok", f"{node} has no NVIDIA GPU, and runs jobs that need none")


def _gpus(node: str, report: NodeReport) -> Iterator[Finding]:
    for gpu in report.gpus:
        message = f"GPU {gpu.label} of {node} is {gpu.message}"
        if gpu.state == "unhealthy":
            remedy = _remedy(_GPU_REMEDIES, gpu.message or "").format(gpu.index)
            yield Finding("driver", "fault", message, remedy)
        elif gpu.state == "excluded" and "CUDA_VISIBLE_DEVICES" in message:
            remedy = "if that is not meant, restart the agent or personal server without it"
            yield Finding("driver", "warning", message, remedy)
        elif gpu.state == "excluded" and "may not open" in message:
            remedy = f"if that is not meant, {_DRIVER_REMEDIES['permission']}"
            yield Finding("driver", "warning", message, remedy)


def _remedy(remedies: dict[str, str], trouble: str) -> str:
    return next((text for key, text in remedies.items() if key in trouble.lower()), _LAST_RESORT)


def _has_nvidia_card() -> bool:
    for device in Path("/sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, kind = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(_NVIDIA) and kind.startswith(_DISPLAY_CLASS):
                return True
    return False
