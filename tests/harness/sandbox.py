"""One test's folders and environment, and the clearing up after it."""

import json
import os
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import pytest

from tests.harness import cgroups, gpus, processes
from tests.harness.gates import Gate

_CALLERS_SETTINGS = (
    "TASKQ_",
    "XDG_",
    "SUDO_",
    "CUDA_",
    "NVML_",
    "FORCE_COLOR",
    "NO_COLOR",
    "COLUMNS",
    "LINES",
)


@contextmanager
def public_folder():
    """A temporary folder that other users can enter, unlike pytest's."""
    with tempfile.TemporaryDirectory(prefix="taskq-test-") as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


@contextmanager
def entered_sandbox(tools, monkeypatch):
    processes.adopt_orphans()
    with public_folder() as folder:
        box = Sandbox(folder, tools)
        box.enter(monkeypatch)
        gpus.hide_real_driver(tools, monkeypatch)
        yield box
        box.close()


class Sandbox:
    def __init__(self, root, tools):
        self.root = root
        self.tools = tools
        self.work = self.folder("work", mode=0o777)  # where commands and jobs run
        self.cleanups = ExitStack()
        self.leftovers = []  # cgroups, to remove once every process has ended
        self.may_fork = not os.environ.get("FRESH_TEST_STARTS")  # see forking.py
        self.new_database = None  # if set, it gives each broker a ledger in PostgreSQL
        self._numbers = count(1)

    def folder(self, name, *, mode=0o755, owner=None):
        path = self.root / name
        path.mkdir()
        path.chmod(mode)
        if owner:
            os.chown(path, owner.uid, owner.gid)
        return path

    def numbered_folder(self, name):
        """A new one at each call, in which any user can write."""
        return self.folder(f"{name}{next(self._numbers)}", mode=0o777)

    def gate(self):
        return Gate(self.numbered_folder("gate"))

    def enter(self, monkeypatch):
        """Keeps even a bare `Client()` away from the real user's queue."""
        for variable in [name for name in os.environ if name.startswith(_CALLERS_SETTINGS)]:
            monkeypatch.delenv(variable)
        monkeypatch.setenv("TASKQ_HOME", str(self.root / "home"))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(self.root / "xdg-config"))
        monkeypatch.setenv("XDG_STATE_HOME", str(self.root / "xdg-state"))
        monkeypatch.chdir(self.work)

    def read_logs(self):
        """What each daemon wrote."""
        paths = [*self.root.glob("*/*.daemon.log"), *self.root.rglob("server.log")]
        return {
            str(path.relative_to(self.root)): path.read_text(errors="replace")
            for path in sorted(paths)
        }

    def close(self):
        try:
            self.cleanups.close()
        finally:
            processes.end_descendants()
            self._remove_cgroups()
        for name, text in self.read_logs().items():
            if "Traceback" in text:
                pytest.fail(f"{name} holds a traceback:\n{text}", pytrace=False)

    def _remove_cgroups(self):
        """An agent that was killed, or stopped while it had jobs, leaves its own behind."""
        for identity in self.root.rglob("identity.json"):
            with suppress(OSError, ValueError):
                self.leftovers += cgroups.bases_of(json.loads(identity.read_text())["id"])
        for cgroup in self.leftovers:
            cgroups.remove(cgroup)
