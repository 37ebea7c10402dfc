"""The personal server: a broker and an agent for one user, started on first use."""

import os
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

from taskq_protocol import locks
from taskq_protocol.errors import BrokerUnavailable, ConfigError, TaskqError
from taskq_protocol.home import Home

_START_SECONDS = 30.0
_STOP_SECONDS = 30.0
_ROLES = ("server", "broker", "agent")

# File locks belong to a process, so they do not keep its threads apart.
_starting = threading.Lock()
os.register_at_fork(after_in_child=lambda: globals().update(_starting=threading.Lock()))


class PersonalServer:
    def __init__(self, home: Home) -> None:
        self.home = home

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
        key = os.environ.get("TASKQ_ATTEMPT_KEY")
        return key is not None and os.path.exists(self.home.spool / f"{key}.claim")

    @property
    def announcement(self) -> str:
        """What to tell the user who has just started it."""
        started = f"started your personal server in {self.home.state}"
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible is None or self.home.marker("has-unit").exists():
            return started
        return f"{started}; until it is restarted, it keeps to CUDA_VISIBLE_DEVICES={visible}"

    def stopped_error(self) -> BrokerUnavailable:
        why = ", and its own jobs cannot start it" if self.runs_the_caller else ""
        return BrokerUnavailable(f"the personal server is stopped{why}", "run `taskq server start`")

    def check_startable(self) -> None:
        """Raises an error if this process could not start the server."""
        from taskq_protocol.config import load_config

        if self.runs_the_caller:  # the job's keeper would end it, and all the jobs that it started
            raise BrokerUnavailable(
                "the personal server runs this job, and its own jobs cannot start it",
                "do it from a terminal",
            )
        self._check_unmanaged()
        load_config(self.home.config_file)

    def start(self) -> bool:
        """Starts the server unless it is running. Of many callers at once, one gets True."""
        if self.pid() is not None:
            return False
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
                    return self.pid() is None and self._spawn()
                finally:
                    os.close(turn)
        except OSError as error:
            raise self._unusable(error) from None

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

    @property
    def _command(self) -> list[str]:
        from taskq_protocol.spawning import own_command

        return own_command("taskq_protocol.supervisor", *self.home.arguments)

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

    def _spawn(self) -> bool:
        import subprocess

        with open(self.home.server_log, "ab", opener=_private) as log:
            logged = log.tell()
            if not self._start_unit():
                # The shell exits at once, so the server is no child of the caller's.
                subprocess.run(
                    ["/bin/sh", "-c", '"$@" &', "sh", *self._command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd="/",
                    start_new_session=True,
                    check=False,
                )
        deadline = time.monotonic() + _START_SECONDS
        while not all(self.pid(role) for role in _ROLES):
            if time.monotonic() > deadline:
                raise BrokerUnavailable("the personal server did not start", self._see_log)
            if failure := self._failure_since(logged):
                self.stop()
                raise BrokerUnavailable(f"the personal server cannot start: {failure}")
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
            lines = log.read().decode(errors="replace").splitlines()
        errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
        return errors[-1] if errors else None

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
