"""Where one installation keeps its config, state and sockets."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from taskq_protocol.errors import ConfigError, InvalidInput
from taskq_protocol.values.paths import expand_path


class Home(NamedTuple):
    config_file: Path
    state: Path
    runtime: Path

    @classmethod
    def at(cls, folder: str | os.PathLike[str]) -> "Home":
        """Everything in one folder, as with TASKQ_HOME."""
        root = _absolute(folder)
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
    def is_system(self) -> bool:
        """There the two daemons are different users, and each keeps to folders of its own."""
        return self == self.of_system()

    @property
    def broker_state(self) -> Path:
        return self.state / "broker"

    @property
    def agent_state(self) -> Path:
        return self.state / "agent"

    @property
    def spool(self) -> Path:
        return self.agent_state / "spool"

    @property
    def ledger(self) -> Path:
        return self.broker_state / "ledger.db"

    @property
    def database_credentials(self) -> Path:
        return self.config_file.with_name("postgresql")

    @property
    def node_key(self) -> Path:
        return self.agent_state / "key.json"

    @property
    def head_key(self) -> Path:
        return self.agent_state / "head-key.json"

    @property
    def login_key(self) -> Path:
        return self.config_file.with_name("login.json")

    @property
    def server_log(self) -> Path:
        return self.state / "server.log"

    @property
    def broker_socket(self) -> Path:
        return self.socket("broker")

    @property
    def agent_socket(self) -> Path:
        return self.socket("agent")

    @property
    def client_socket(self) -> Path:
        forwarded = os.path.exists(self.marker("joined")) and not self.hosts_broker
        return self.agent_socket if forwarded else self.broker_socket

    @property
    def hosts_broker(self) -> bool:
        return os.path.exists(self.marker("hosts-broker"))

    @property
    def knows_heads(self) -> bool:
        return os.path.exists(self.marker("knows-heads"))

    def log_folder(self, configured: str | None) -> Path:
        return self._configured("log_dir", configured or "logs")

    def image_folder(self, configured: str | None) -> Path:
        return self._configured("image_dir", configured or "images")

    def upload_folder(self, configured: str | None) -> Path:
        return self._configured("upload_dir", configured or "uploads")

    def _configured(self, key: str, path: str) -> Path:
        try:
            return self.state / expand_path(path)
        except InvalidInput as error:
            raise ConfigError(f"{self.config_file}: {key}: {error.message}", error.hint) from None

    def socket(self, role: str) -> Path:
        return (self.runtime / role if self.is_system else self.runtime) / f"{role}.sock"

    def lock_file(self, role: str) -> Path:
        return (self.state / role if self.is_system else self.state) / f"{role}.lock"

    def marker(
        self, fact: Literal["managed", "hosts-broker", "joined", "knows-heads", "has-unit"]
    ) -> Path:
        """A file that tells every user how this home is served.

        `joined`: by an agent with a key. It holds the broker's address, and the others nothing.
        `knows-heads`: by an agent that follows the leader from head to head.
        `managed`: by `taskq broker` or `taskq agent`, so no personal server may start here.
        `has-unit`: by a personal server that the user's systemd starts.
        """
        return self.state / fact


def host_name() -> str:
    return os.uname().nodename.partition(".")[0]


def _xdg(variable: str, default: str) -> Path:
    folder = os.environ.get(variable, "")
    return Path(folder) if folder.startswith("/") else _absolute(f"~/{default}")


def _absolute(folder: str | os.PathLike[str]) -> Path:
    try:
        return Path(expand_path(os.fspath(folder))).absolute()
    except (InvalidInput, OSError):  # no such user or variable, or the current folder was deleted
        raise ConfigError(
            f"cannot tell where {os.fspath(folder)} is", "set TASKQ_HOME to an absolute path"
        ) from None
