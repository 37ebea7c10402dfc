"""Telling work on a GPU from processes that merely stand by: a desktop, or an MPS server.

The driver's lists do not tell. A file manager that draws with Vulkan and a daemon that encodes
the screen are listed as computing, while a simulator that renders with EGL is not.
"""

import os
import re
from enum import Enum, auto

from taskq_agent import processes
from taskq_agent.gpus.readings import ProcessReading, Reading

_DESKTOP = re.compile(
    r"X|Xorg|Xwayland|X(tiger)?vnc|Xdcv|gnome-.*|mutter.*|kwin_.*|plasmashell|cinnamon|xfwm4|sway"
    r"|Hyprland|cosmic-comp|xdg-desktop-portal.*|snapd-desktop-integration|nautilus|ptyxis"
    r"|sunshine|nx(node|codec|player)(\.bin)?|dcv(agent|server)|rustdesk|anydesk|krdpserver"
    r"|TeamViewer.*|ToDesk.*|sunlogin.*|pcoip-.*|parsecd|xrdp.*|chrome-remote-desktop.*"
    r"|firefox.*|(google-)?chrome|chromium.*|msedge|brave|vivaldi-bin|steamwebhelper"
)
_WORKERS = re.compile(
    r"i?python[\d.]*[dmt]?|ray::.*|jupyter.*|julia|MATLAB|blender|kit|isaac.*|Carla.*|Unreal.*"
    r"|thor-.*|gz|gzserver|ign|webots.*|pv(server|batch|python)|colmap|ffmpeg",
    re.IGNORECASE,
)
_MPS_SERVER = "nvidia-cuda-mps-server"
_INSTALLED = re.compile(r"[^/]*$|/(usr/(?!local/)|bin/|snap/|opt/|app/|nix/store/|proc/self/exe)")

# In MiB. A program that only looks for a GPU to draw on leaves a few on each.
_DRAWING = 32
_UNSEEN_MPS_SERVER = range(20, 50)  # less than a CUDA program has, once it has started
_IDLE_MPS_SERVER = 256
_APPLICATION_THAT_COMPUTES = 512
_APPLICATION = 1024
_DESKTOP_THAT_COMPUTES = 2048


class Role(Enum):
    WORK = auto()
    DESKTOP = auto()
    APPLICATION = auto()  # too small to be taken for work, unless the GPU is busy
    MPS_SERVER = auto()
    MPS_WORK = auto()  # a server with its clients' memory, as before Volta


class Programs:
    """Remembers what each pid runs, since the driver can still list one that has just exited."""

    def __init__(self) -> None:
        self._by_gpu: dict[str | None, dict[int, str]] = {}

    def roles(self, gpu: Reading) -> dict[int, Role]:
        before = self._by_gpu.get(gpu.uuid, {})
        now = self._by_gpu[gpu.uuid] = {
            each.pid: _program(each.pid) or before.get(each.pid, "") for each in gpu.processes
        }
        return {each.pid: _role(each, now[each.pid], gpu) for each in gpu.processes}


def _role(process: ProcessReading, program: str, gpu: Reading) -> Role:
    name, memory = os.path.basename(program), process.memory_mib
    if process.mps_client:
        return Role.WORK
    if name == _MPS_SERVER:
        told = any(each.mps_client for each in gpu.processes)
        return Role.MPS_SERVER if told or (memory or 0) < _IDLE_MPS_SERVER else Role.MPS_WORK
    if not program and not process.graphics and memory in _UNSEEN_MPS_SERVER:
        return Role.MPS_SERVER
    if not process.compute:
        if memory is None and _WORKERS.fullmatch(name):  # nothing shows that it only looks
            return Role.WORK
        if not is_drawing(process) or _DESKTOP.fullmatch(name):
            return Role.DESKTOP
        small = (memory or 0) < _APPLICATION
        return Role.DESKTOP if small and not _WORKERS.fullmatch(name) else Role.WORK
    if gpu.exclusive:  # it may hold the one context that the GPU admits
        return Role.WORK
    if _DESKTOP.fullmatch(name):
        return Role.DESKTOP if (memory or 0) < _DESKTOP_THAT_COMPUTES else Role.WORK
    if not process.graphics or memory is None or memory >= _APPLICATION_THAT_COMPUTES:
        return Role.WORK
    if not is_drawing(process):
        return Role.DESKTOP
    ordinary = _INSTALLED.match(program) and not _WORKERS.fullmatch(name)
    return Role.APPLICATION if ordinary else Role.WORK


def is_drawing(process: ProcessReading) -> bool:
    return (process.memory_mib or 0) >= _DRAWING


def _program(pid: int) -> str:
    """From the command line, which any user may read. Empty for a pid that cannot be seen.

    psutil would split a lone path at its spaces, and so lose the program's name.
    """
    program, *arguments = os.fsdecode(processes.read_file(pid, "cmdline")).split("\0")
    script = arguments[0] if arguments else ""
    if program.startswith("/usr/bin/python") and script.startswith(("/usr/bin/", "/usr/share/")):
        return script  # one of the desktop's own applets
    return program.partition(" -")[0]  # browsers rewrite theirs as a single word
