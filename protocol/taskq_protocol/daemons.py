"""What the broker and the agent both do to run as a service."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from taskq_protocol import locks
from taskq_protocol.errors import ConfigError, TaskqError
from taskq_protocol.home import Home
from taskq_protocol.spawning import end_with_parent, set_process_name


def take_role(home: Home, role: str, *, personal: bool) -> None:
    """Becomes the one broker or agent of `home`, and logs to stderr from here on."""
    try:
        make_public_folder(home.state)
        make_public_folder(home.socket(role).parent)
        home.lock_file(role).parent.mkdir(mode=0o700, exist_ok=True)
        lock = locks.acquire(home.lock_file(role))
        if lock is not None and not personal:
            mark_managed(home, role)
    except OSError as error:
        raise ConfigError(f"cannot use {error.filename}: {error.strerror}") from None
    if lock is None:
        raise ConfigError(
            f"another {role} is running in {home.state} (pid {locks.holder(home.lock_file(role))})",
            "stop it first (`taskq server stop` for a personal server), or set another TASKQ_HOME",
        )
    set_process_name(f"taskq-{role}")
    log_as(role)


def mark_managed(home: Home, role: str) -> None:
    markers = [home.marker("hosts-broker")] if role == "broker" else []
    for marker in [*markers, home.marker("managed")]:
        if not marker.exists():  # `install` makes them for a broker that could not
            marker.touch()


def make_public_folder(folder: Path) -> None:
    """Whatever the umask, other users can enter what this makes. What exists is left as it is."""
    if not folder.exists():
        make_public_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def log_as(role: str) -> None:
    stamp = "" if "JOURNAL_STREAM" in os.environ else f"%(asctime)s {role}: "
    logging.basicConfig(level=logging.INFO, format=stamp + "%(message)s")
    logging.raiseExceptions = False  # a full disk under the log must not add to the trouble


class StopSignal:
    """Turns SIGTERM and SIGINT into a flag, and a descriptor that wakes a poll."""

    def __init__(self) -> None:
        self.received = False
        self.descriptor, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._receive)

    def _receive(self, *_: object) -> None:
        self.received = True


def run_supervised(serve: Callable[[Home], None], arguments: list[str]) -> NoReturn:
    """The `main` of a daemon that is part of a personal server."""
    end_with_parent(signal.SIGTERM)
    try:
        serve(Home.from_arguments(arguments))
    except TaskqError as error:
        sys.exit(f"error: {error}")
    sys.exit(0)
