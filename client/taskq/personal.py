"""The personal server: a broker and an agent for one user, started on first use."""

import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from taskq.conditions import restriction_of
from taskq_protocol.errors import BrokerUnavailable, ConfigError, TaskqError
from taskq_protocol.host import locks
from taskq_protocol.host.home import Home
from taskq_protocol.values.job_variables import ATTEMPT_KEY, VISIBLE_DEVICES

_START_SECONDS = 30.0
_STOP_SECONDS = 30.0
_ROLES = ("server", "broker", "agent")
# In the server's log: a daemon's own error, the end of a traceback, or a death with no last words.
_LAST_WORDS = (r"^error: (.*)", r"^([\w.]+(?:Error|Exception)\b.*)", r" (the \w+ ended .*);")

# File locks belong to a process, so they do not keep its threads apart.
_starting = threading.RLock()
os.register_at_fork(after_in_child=lambda: globals().update(_starting=threading.RLock()))


class PersonalServer:
    def __init__(self, home: Home) -> None:
        self.home = home
        self._logged: int | None = None  # the size of its log when this process last started it
        self._devices: str | None = None  # what this process had it keep to

    def pid(self, role: str = "server") -> int | None:
        """The process id of the `server`, or of its `broker` or `agent`, if it is running."""
        try:
            return locks.holder(self.home.lock_file(role))
        except OSError as error:
            raise self._unusable(error) from None

    @property
    def was_stopped(self) -> bool:
        """Whether it last ended on request, rather than by being killed."""
        try:
            return self.home.lock_file("server").stat().st_size == 0
        except OSError:
            return True

    @property
    def runs_the_caller(self) -> bool:
        """Whether this process is part of one of the server's jobs."""
        key = os.environ.get(ATTEMPT_KEY)
        return key is not None and os.path.exists(self.home.spool / f"{key}.claim")

    @property
    def announcement(self) -> str:
        """What to tell the user who has just started it."""
        started = f"started your personal server in {self.home.state}"
        if self._devices is None or self.home.marker("has-unit").exists():
            return started
        return f"{started}; until it is restarted, it keeps to {VISIBLE_DEVICES}={self._devices}"

    def stopped_error(self) -> BrokerUnavailable:
        why = ", and its own jobs cannot start it" if self.runs_the_caller else ""
        return BrokerUnavailable(f"the personal server is stopped{why}", "run `taskq server start`")

    def check_startable(self) -> None:
        """Raises an error if this process could not start the server."""
        from taskq_protocol.host.config import load_config

        if self.runs_the_caller:  # the job's keeper would end it, and all the jobs that it started
            raise BrokerUnavailable(
                "the personal server runs this job, and its own jobs cannot start it",
                "do it from a terminal",
            )
        self._check_unmanaged()
        if load_config(self.home.config_file).broker.ledger:  # it would start another queue
            raise ConfigError(
                f"{self.home.config_file} sets `ledger`, but a personal server has only SQLite",
                "run `taskq broker` and `taskq agent` here, or take `ledger` out",
            )

    def start(self, *, on_purpose: bool = False) -> bool:
        """Starts the server unless it is running. Of many callers at once, one gets True.

        Only one that is started `on_purpose` keeps to the caller's CUDA_VISIBLE_DEVICES.
        """
        if self.pid() is not None:
            return False
        with self._turn():
            return self.pid() is None and self._spawn(
                os.getenv(VISIBLE_DEVICES) if on_purpose else None
            )

    def restart_if(self, is_wanting: Callable[[], str | None]) -> str | None:
        """Returns what it was found wanting in. Of many callers at once, one restarts it."""
        if not is_wanting() or self.runs_the_caller or self.home.marker("has-unit").exists():
            return None
        with self._turn():
            if (why := is_wanting()) and (pid := self.pid()) and pid > 0:
                with open(f"/proc/{pid}/environ", "rb") as file:
                    variables = os.fsdecode(file.read())
                devices = re.search(rf"(?:^|\0){VISIBLE_DEVICES}=([^\0]*)", variables)
                self.stop()
                self._spawn(devices[1] if devices else None)
                return why
        return None

    def restriction(self) -> str | None:
        """What keeps it from giving a job all that this process has."""
        pid = self.pid()
        return restriction_of(pid) if pid and pid > 0 else None

    def check_started(self) -> None:
        """If a daemon has failed since `start`, stops the rest and raises that daemon's error."""
        if self._logged is not None and (failure := self._failure_since(self._logged)):
            self.stop()
            raise BrokerUnavailable(f"the personal server cannot start: {failure}", self._see_log)

    def stop(self) -> bool:
        """Stops the server, and says whether it was running. Jobs run on."""
        self._check_unmanaged()
        pid = self.pid()
        if pid is None:
            return False
        if pid <= 0:  # to kill(), these mean whole groups
            raise TaskqError("the personal server runs in another container or on another host")
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + _STOP_SECONDS
        while self.pid() == pid:
            if time.monotonic() > deadline:
                raise TaskqError(f"the personal server (pid {pid}) does not stop", self._see_log)
            time.sleep(0.01)
        return True

    def become(self) -> NoReturn:
        """Turns this process into the server, in the place of any that is running."""
        self.check_startable()
        self.home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.stop()
        with open(self.home.server_log, "ab", opener=_private) as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.environ.pop("JOURNAL_STREAM", None)  # so that lines get their times
        os.chdir("/")
        os.execv(self._command[0], self._command)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self.check_startable()
        try:
            self.home.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.home.state.stat().st_uid != os.geteuid():
                raise ConfigError(
                    f"{self.home.state} belongs to another user",
                    "set TASKQ_HOME to a folder of your own",
                )
            with _starting:
                turn = locks.acquire(self.home.lock_file("start"), wait=True)
                assert turn is not None
                try:
                    yield
                finally:
                    os.close(turn)
        except OSError as error:
            raise self._unusable(error) from None

    @property
    def _command(self) -> list[str]:
        from taskq_protocol.host.spawning import own_command

        return own_command("taskq_agent.supervisor", *self.home.arguments)

    def _start_unit(self) -> bool:
        """False if there is none for this home, or the user's systemd is out of reach."""
        import subprocess

        if not self.home.marker("has-unit").exists():
            return False
        # Not `start`: systemd may not have seen the last server end yet.
        command = ["systemctl", "--user", "restart", "taskq-server"]
        with suppress(FileNotFoundError):
            subprocess.run(command, env=os.environ | find_user_manager(), capture_output=True)
        return self.pid() is not None

    def _spawn(self, devices: str | None) -> bool:
        import subprocess

        self._devices = devices
        variables = {**os.environ, VISIBLE_DEVICES: devices}
        with open(self.home.server_log, "ab", opener=_private) as log:
            self._logged = log.tell()
            if not self._start_unit():
                # The shell exits at once, so the server is no child of the caller's.
                subprocess.run(
                    ["/bin/sh", "-c", '"$@" &', "sh", *self._command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    env={name: value for name, value in variables.items() if value is not None},
                    start_new_session=True,
                    check=False,
                )
        deadline = time.monotonic() + _START_SECONDS
        while not all(self.pid(role) for role in _ROLES):
            if time.monotonic() > deadline:
                raise BrokerUnavailable("the personal server did not start", self._see_log)
            self.check_started()
            time.sleep(0.01)
        return True

    def last_failure(self) -> str | None:
        """What a daemon that cannot stay up said last."""
        with suppress(OSError):
            return self._failure_since(max(0, self.home.server_log.stat().st_size - 1000))
        return None

    def _failure_since(self, offset: int) -> str | None:
        with open(self.home.server_log, "rb") as log:
            log.seek(offset if offset <= os.fstat(log.fileno()).st_size else 0)  # it was trimmed
            text = log.read().decode(errors="replace")
        found = (re.findall(pattern, text, re.MULTILINE) for pattern in _LAST_WORDS)
        return next((str(words[-1]) for words in found if words), None)

    def _check_unmanaged(self) -> None:
        marker = self.home.marker("managed")
        if marker.exists():
            raise TaskqError(
                f"{self.home.state} is served by `taskq broker` and `taskq agent`",
                f"start and stop those, or delete {marker} for a personal server",
            )

    @property
    def _see_log(self) -> str:
        return f"see {self.home.server_log}"

    def _unusable(self, error: OSError) -> ConfigError:
        return ConfigError(
            f"cannot use {error.filename or self.home.state}: {error.strerror}",
            "set TASKQ_HOME to a folder that you can write",
        )


def find_user_manager() -> dict[str, str]:
    """The variable that `systemctl --user` needs, and that cron and `su` do not set."""
    return {"XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.geteuid()}"}


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
