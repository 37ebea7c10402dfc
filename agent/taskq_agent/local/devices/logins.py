"""`logins = "no-gpus"`: a filter on systemd's user.slice, which holds every login session."""

import os
from contextlib import suppress
from pathlib import Path

from taskq_agent.local import cgroups
from taskq_agent.local.devices import device_filter
from taskq_agent.loop import Callback, Loop, Timer
from taskq_agent.settings import Settings
from taskq_protocol.host import systemd
from taskq_protocol.host.home import Home
from taskq_protocol.messages.nodes import Enforcement

_SLICE = "user.slice"
_CHECK_SECONDS = 2.0


class Logins:
    """A machine has one such filter, so only its installed agent sets or lifts it."""

    def __init__(self, loop: Loop, home: Home, settings: Settings, changed: Callback) -> None:
        self.enforcement: Enforcement | None = None
        self._loop, self._home, self._settings, self._changed = loop, home, settings, changed
        self._filtered: int | None = None  # the cgroup's inode, which no later one has
        self._timer: Timer | None = None
        self._apply()
        settings.on_change(self._apply)

    def _apply(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._settings.config.logins == "allowed":
            self.enforcement = self._filtered = None
            if self._home.is_system:
                open_gpus_to_logins()
        elif why := _obstacle(self._home):
            self.enforcement = _failure(why)
        else:
            self._slice = Path(cgroups.mount() or "", _SLICE)
            self.enforcement = self._close()
            self._timer = self._loop.later(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        """systemd removes the cgroup with its filter if the slice is stopped."""
        self._timer = self._loop.later(_CHECK_SECONDS, self._check)
        if (enforcement := self._close()) != self.enforcement:
            self.enforcement = enforcement
            self._changed()

    def _close(self) -> Enforcement:
        try:
            self._slice.mkdir(0o755, exist_ok=True)  # systemd takes it as it finds it
            if (inode := self._slice.stat().st_ino) != self._filtered:
                device_filter.restrict(str(self._slice), (), spare_root=True)
                self._filtered = inode
        except OSError as error:
            return _failure(f"the kernel takes no device filter: {error.strerror}")
        return Enforcement("logins")


def open_gpus_to_logins() -> None:
    if mount := cgroups.mount():
        with suppress(OSError):  # then there is no slice, or it cannot have had a filter
            device_filter.lift(str(mount / _SLICE))


def _obstacle(home: Home) -> str | None:
    if os.geteuid() or not home.is_system:
        return "this is not the machine's installed agent"
    if not (systemd.runs_the_machine() and cgroups.mount()):
        return "the machine does not run systemd with cgroup v2"
    if f"0::/{_SLICE}/" in Path("/proc/self/cgroup").read_text(errors="replace"):
        return "the agent was started from a login"
    return None


def _failure(why: str) -> Enforcement:
    remedy = "run `sudo taskq install agent` on a host with systemd, or leave out `logins`"
    return Enforcement("logins", why, remedy, fault=True)
