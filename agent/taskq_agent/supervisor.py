"""The personal server's parent process: it runs a broker and an agent, and restarts either."""

import logging
import math
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from taskq_agent.systemd_tools import is_going_down
from taskq_protocol.host import locks
from taskq_protocol.host.daemons import log_as
from taskq_protocol.host.files import write_durably
from taskq_protocol.host.home import Home
from taskq_protocol.host.spawning import end_with_parent, own_command, set_process_name
from taskq_protocol.host.systemd import Notifier
from taskq_protocol.values import rlimits

log = logging.getLogger(__name__)

_SIGNALS = {signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_STEADY_SECONDS = 5.0
_LONGEST_PAUSE = 30.0
_LOG_BYTES = 4 << 20
_OPEN_FILES = 1024


class _Daemon:
    def __init__(self, role: str, home: Home) -> None:
        self._role, self._home = role, home
        self._process: subprocess.Popen[bytes] | None = None
        self._started = self._pause = 0.0
        self.due = 0.0

    def keep_running(self, now: float) -> None:
        if self._process and self._process.poll() is not None:
            steady = now - self._started > _STEADY_SECONDS
            self._pause = 0.0 if steady else min(self._pause * 2 + 0.1, _LONGEST_PAUSE)
            log.warning("the %s ended (status %d); restarting", self._role, self._process.poll())
            self._process, self.due = None, now + self._pause
        if self._process is None and now >= self.due:
            self._started = now
            self._process = subprocess.Popen(
                own_command(f"taskq_{self._role}.daemon", *self._home.arguments),
                preexec_fn=_prepare_daemon,
            )

    def reload(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGHUP)

    def stop(self, systemd: Notifier) -> None:
        """At a shutdown, the agent takes as long as its jobs' grace."""
        if self._process:
            self._process.terminate()
            while self._process.poll() is None:
                systemd.still_stopping()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(10)
                if self._process.poll() is None and not is_going_down(self._home):
                    break
            self._process.kill()
            self._process.wait()


def _prepare_daemon() -> None:
    end_with_parent(signal.SIGTERM)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _shed_starters_limits() -> None:
    """As far as it may. Each job brings those of its own submitter."""
    with suppress(OSError):
        os.sched_setaffinity(0, range(os.sysconf("SC_NPROCESSORS_CONF")))
    with suppress(OSError):
        os.nice(min(0, -os.nice(0)))
    own = rlimits.limits_of()
    for kind in rlimits.DRASTIC:
        for hard in (own[kind].hard, math.inf):
            with suppress(OSError, ValueError):
                rlimits.Limit(hard, hard).apply(kind)
    if own["n"].soft < _OPEN_FILES:
        rlimits.Limit(min(_OPEN_FILES, own["n"].hard), own["n"].hard).apply("n")


def _trim(log_file: Path) -> None:
    """By copying, since the daemons hold the file open. They append, so they start again at 0."""
    with suppress(OSError):
        if log_file.stat().st_size > _LOG_BYTES:
            with open(log_file, "r+b") as file:
                file.seek(-_LOG_BYTES, os.SEEK_END)
                latest = file.read()
                file.truncate(0)
            write_durably(log_file.with_name(f"{log_file.name}.1"), latest)


def main(arguments: list[str]) -> None:
    home = Home.from_arguments(arguments)
    lock_file = home.lock_file("server")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _SIGNALS)
    lock = locks.acquire(lock_file)
    if lock is None:
        return
    set_process_name("taskq-server")
    log_as("server")
    _shed_starters_limits()
    # The file is empty after a deliberate stop, which tells waiting clients not to undo it.
    os.ftruncate(lock, 1)
    systemd = Notifier()
    systemd.ready()
    daemons = [_Daemon("agent", home), _Daemon("broker", home)]
    while locks.is_in_place(lock, lock_file):  # a server whose home was deleted can serve no one
        _trim(home.server_log)
        now = time.monotonic()
        for daemon in daemons:
            daemon.keep_running(now)
        pause = min((daemon.due - now for daemon in daemons if daemon.due > now), default=2.0)
        systemd.alive()
        received = signal.sigtimedwait(_SIGNALS, pause)
        if received and received.si_signo == signal.SIGHUP:
            for daemon in daemons:
                daemon.reload()
        elif received and received.si_signo != signal.SIGCHLD:
            break
    os.ftruncate(lock, 0)
    for daemon in daemons:
        daemon.stop(systemd)
    log.info("stopped; jobs run on")
