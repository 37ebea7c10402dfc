"""One of taskq's systemd units."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from taskq_cli.installing.programs import run
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.daemons import make_public_folder
from taskq_protocol.host.files import write_durably
from taskq_protocol.host.home import Home
from taskq_protocol.host.systemd import runs_the_machine

SYSTEM_FOLDER = Path("/etc/systemd/system")


def require_systemd(otherwise: str) -> None:
    if not runs_the_machine():
        raise TaskqError("this machine does not run systemd", otherwise)


class Unit:
    def __init__(self, role: str, *, user_folder: Path | None = None) -> None:
        self.name = f"taskq-{role}"
        self.file = (user_folder or SYSTEM_FOLDER) / f"{self.name}.service"
        self._scope = "--user" if user_folder else "--system"
        self._in_journal = f"--user-unit={self.name}" if user_folder else f"--unit={self.name}"
        # NeedDaemonReload will not do alone: any `enable`, as by a snap, sets it for all units.
        self.change_marker = Home.of_system().runtime / f"{self.name}.changed"

    @property
    def installed(self) -> bool:
        return self.file.exists()

    @property
    def template(self) -> str:
        return (Path(__file__).with_name("units") / self.file.name).read_text()

    @property
    def is_outdated(self) -> bool:
        """Whether we have changed its file since systemd read that."""
        if not self.change_marker.exists():
            return False
        return self.show("NeedDaemonReload") == "yes" or (self.installed and not self._is_known)

    def install(self, text: str) -> None:
        """A system unit's change takes effect with `reload_if_due`."""
        if self.file.is_char_device():
            raise TaskqError(
                f"{self.name} is masked", f"run `systemctl {self._scope} unmask {self.name}`"
            )
        if not self.installed or self.file.read_bytes() != os.fsencode(text):
            was_known = self._is_known
            self.file.parent.mkdir(parents=True, exist_ok=True)
            write_durably(self.file, os.fsencode(text), 0o644)
            if was_known or not self._is_known:  # systemd reads a new unit when it is first named
                self._mark_changed()
        self._link("enable")

    def remove(self) -> None:
        self.stop()
        with suppress(TaskqError):  # it is unloaded by now, unless it has failed
            self._systemctl("reset-failed", self.name)
        self.delete_file()

    def delete_file(self) -> None:
        self._link("disable")
        self.file.unlink()
        self._mark_changed()

    def start(self) -> None:
        self._systemctl("start", self.name)

    def restart(self) -> None:
        """Returns when the daemon is ready, or raises what it said as it failed."""
        since = time.time()
        try:
            self._systemctl("restart", self.name)
        except TaskqError:
            said = self._last_words(since)
            raise TaskqError(
                f"{self.name} cannot start" + (f": {said['error']}" if "error" in said else ""),
                said.get("hint", f"see `journalctl {self._in_journal}`"),
            ) from None

    def stop(self) -> None:
        self._systemctl("stop", self.name)

    def show(self, property: str) -> str:
        return self._systemctl("show", "--value", "--property", property, self.name)

    @property
    def _is_known(self) -> bool:
        return self.show("LoadState") != "not-found"

    def _mark_changed(self) -> None:
        if self._scope == "--user":  # a user's systemd controls no devices
            self._systemctl("daemon-reload")
        else:
            make_public_folder(self.change_marker.parent)
            self.change_marker.touch()

    def _link(self, verb: str) -> None:
        """With --root, systemctl edits the links itself, and systemd asks nobody for a reload."""
        offline = () if self._scope == "--user" else ("--root=/",)
        self._systemctl(verb, "--no-reload", *offline, self.file.name)

    def _last_words(self, since: float) -> dict[str, str]:
        """The daemon's `error` and `hint`, or else the last line before systemd saw it end."""
        with suppress(TaskqError):
            run("journalctl", "--sync")
        log = ""
        with suppress(TaskqError):
            log = run("journalctl", "-q", "-o", "cat", self._in_journal, f"--since=@{since:.6f}")
        said = dict(line.partition(": ")[::2] for line in log.splitlines())
        last = re.search(r"(.+)\n.*: Main process exited", log)
        return {"error": last[1], **said} if last else said

    def _systemctl(self, *arguments: str) -> str:
        return run("systemctl", self._scope, *arguments)
