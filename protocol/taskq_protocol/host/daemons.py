"""What the broker and the agent both do to run as a service."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from taskq_protocol.errors import ConfigError, TaskqError
from taskq_protocol.host import locks
from taskq_protocol.host.home import Home
from taskq_protocol.host.spawning import set_process_name


def take_role(home: Home, role: str) -> None:
    """Becomes the one broker or agent of `home`, and logs to stderr from here on."""
    try:
        make_public_folder(home.state)
        make_public_folder(home.socket(role).parent)
        home.lock_file(role).parent.mkdir(mode=0o700, exist_ok=True)
        lock = locks.acquire(home.lock_file(role))
    except OSError as error:
        raise _unusable(error) from None
    if lock is None:
        raise ConfigError(
            f"another {role} is running in {home.state} (pid {locks.holder(home.lock_file(role))})",
            "stop it first (`taskq server stop` for a personal server), or set another TASKQ_HOME",
        )
    set_process_name(f"taskq-{role}")
    log_as(role)


def mark_managed(home: Home, role: str) -> None:
    """Bars personal servers from `home`, so a daemon does it only once it is sure to run."""
    markers = [home.marker("hosts-broker")] if role == "broker" else []
    try:
        for marker in [*markers, home.marker("managed")]:
            if not marker.exists():  # `install` makes them for a broker that could not
                marker.touch()
    except OSError as error:
        raise _unusable(error) from None


def _unusable(error: OSError) -> ConfigError:
    return ConfigError(f"cannot use {error.filename}: {error.strerror}")


def make_public_folder(folder: Path) -> None:
    """Whatever the umask, other users can enter what this makes. What exists is left as it is."""
    if not folder.exists():
        make_public_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def log_as(role: str) -> None:
    stamp = "" if _stderr_is_the_journal() else f"%(asctime)s {role}: "
    logging.basicConfig(level=logging.INFO, format=stamp + "%(message)s")
    logging.raiseExceptions = False  # a full disk under the log must not add to the trouble


def _stderr_is_the_journal() -> bool:
    """The variable alone does not tell: every terminal of a desktop inherits it."""
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


class StopSignal:
    """Turns SIGTERM, SIGINT and SIGHUP into a flag, and a descriptor that wakes a poll."""

    def __init__(self) -> None:
        self.received = False
        self.descriptor, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._receive)
        # As it stops a login's session, systemd follows SIGTERM with this one.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, self._receive)

    def _receive(self, *_: object) -> None:
        self.received = True


class ReloadSignal(StopSignal):
    """SIGHUP asks for a reload instead, unless the daemon's own terminal has hung up."""

    def __init__(self) -> None:
        self._ends_with_terminal = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
        self._ends_with_terminal &= _has_terminal()
        self._reload = False
        super().__init__()
        signal.signal(signal.SIGHUP, self._on_hangup)

    def take_reload(self) -> bool:
        """Whether one is wanted. To be called whenever the descriptor is readable."""
        with suppress(BlockingIOError):
            os.read(self.descriptor, 4096)
        wanted = self._reload
        if wanted:
            self._reload = False
        return wanted and not self.received

    def _on_hangup(self, *_: object) -> None:
        if self._ends_with_terminal and not _has_terminal():
            self.received = True
        else:
            self._reload = True


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def run_supervised(serve: Callable[[Home], None], arguments: list[str]) -> NoReturn:
    """The `main` of a daemon that is part of a personal server."""
    try:
        serve(Home.from_arguments(arguments))
    except TaskqError as error:
        sys.exit(f"error: {error}")
    sys.exit(0)
