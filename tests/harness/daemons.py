"""A broker or an agent in the foreground, and the config that it reads."""

import subprocess

import psutil
import tomlkit

from tests.harness import processes
from tests.harness.waiting import PATIENCE, eventually

AGENT_SETTINGS = {
    "cpus": 64,
    "allow_root": True,
    "kill_grace": "1s",
    "foreign_cooldown": "0s",
}

_databases = {}  # by home, those that LEDGER_TEST_ENGINE has given


def write_config(home, **sections):
    """`write_config(home, agent={"cpus": 2})`. A value of None leaves its key out."""
    tables = {
        section: {key: value for key, value in settings.items() if value is not None}
        for section, settings in sections.items()
    }
    if home in _databases:
        tables.setdefault("broker", {}).setdefault("ledger", _databases[home])
    path = home / "config.toml"
    path.write_text(tomlkit.dumps(tables))
    path.chmod(0o644)


class Daemon:
    def __init__(self, shell, role, *arguments, ready):
        self._shell, self._command, self._ready = shell, (role, *arguments), ready
        self._log_file = shell.home / f"{role}.daemon.log"
        self._child = None
        self.process = None

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    @property
    def log(self):
        return self._log_file.read_text(errors="replace")

    def take_log(self):
        """Also empties it, for a test that expects the traceback which would fail any other."""
        text = self.log
        self._log_file.write_text("")
        return text

    def start(self, *extra, wait=True):
        assert not self.running
        command = (*self._command, *extra)
        if command[0] == "broker" and self._shell.sandbox.new_database:
            self._name_a_database()
        with self._log_file.open("ab") as log:
            self._child = self._shell.start(*command, stdout=log, stderr=subprocess.STDOUT)
        self.process = psutil.Process(self._child.pid)
        if wait:
            eventually(lambda: not self.running or self._ready(), describe=lambda: self.log)
            assert self.running, self.log

    def kill(self):
        """SIGKILL, to the daemon alone."""
        processes.end(self.process)
        self._child.wait()

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self._child.terminate()
        return self._child.wait(PATIENCE)

    def restart(self):
        self.stop()
        self.start()

    def _name_a_database(self):
        path = self._shell.home / "config.toml"
        settings = tomlkit.parse(path.read_text() if path.exists() else "")
        if path.parent not in _databases:
            _databases[path.parent] = self._shell.sandbox.new_database()
        settings.setdefault("broker", {}).setdefault("ledger", _databases[path.parent])
        path.write_text(tomlkit.dumps(settings))
