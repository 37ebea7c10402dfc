"""Where one installation keeps its config, state and sockets."""

import os
from pathlib import Path
from typing import NamedTuple


class Home(NamedTuple):
    config_file: Path
    state: Path
    runtime: Path

    @classmethod
    def at(cls, folder: str | os.PathLike[str]) -> "Home":
        """Everything in one folder, as with TASKQ_HOME."""
        root = Path(folder).expanduser().absolute()
        return cls(root / "config.toml", root, root)

    @classmethod
    def from_environment(cls) -> "Home | None":
        folder = os.environ.get("TASKQ_HOME")
        return cls.at(folder) if folder else None

    @classmethod
    def of_user(cls) -> "Home":
        """The XDG folders, with state for each host because homes are often on NFS.

        Sockets stay with the state: XDG_RUNTIME_DIR goes at logout, and cron jobs lack it.
        """
        config = _xdg("XDG_CONFIG_HOME", ".config") / "taskq"
        state = _xdg("XDG_STATE_HOME", ".local/state") / "taskq" / host_name()
        return cls(config / "config.toml", state, state)

    @classmethod
    def of_system(cls) -> "Home":
        return cls(Path("/etc/taskq/config.toml"), Path("/var/lib/taskq"), Path("/run/taskq"))

    @classmethod
    def from_arguments(cls, arguments: list[str]) -> "Home":
        return cls(*map(Path, arguments))

    @property
    def arguments(self) -> list[str]:
        """This home on the command line of one of our own processes."""
        return [str(path) for path in self]

    @property
    def broker_state(self) -> Path:
        return self.state / "broker"

    @property
    def agent_state(self) -> Path:
        return self.state / "agent"

    @property
    def broker_socket(self) -> Path:
        return self.runtime / "broker.sock"

    @property
    def server_log(self) -> Path:
        return self.state / "server.log"

    @property
    def managed_marker(self) -> Path:
        """Exists once `taskq broker` or `taskq agent` ran here: no personal server may."""
        return self.state / "managed"

    def lock_file(self, role: str) -> Path:
        return self.state / f"{role}.lock"


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def _xdg(variable: str, default: str) -> Path:
    folder = os.environ.get(variable, "")
    return Path(folder) if folder.startswith("/") else Path.home() / default
