"""Ending the processes of an attempt."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from taskq_agent import processes
from taskq_agent.local.logs.job_log import JobLog
from taskq_agent.local.signals.family import Scan, reads_a_pipe, unread_bytes
from taskq_agent.local.signals.stopping import Stopping
from taskq_agent.processes import Status

_KILL_AGAIN_SECONDS = 0.1
_FILTER_SECONDS = 60.0
_SYSTEMD_NAMES = ("systemd", "systemd-shutdow")


class Stopper(Protocol):
    """What gives a job's processes their SIGTERM."""

    heeded: bool

    @property
    def saving(self) -> bool: ...

    def advance(self, kill_at: float) -> float: ...


class Termination:
    """SIGTERM, and SIGKILL from the end of the grace period until none is left.

    A filter, as in `exec > >(tee log)`, still has lines to pass on when its script has ended,
    and ends by itself when its input does.
    """

    def __init__(
        self,
        group: int,
        grace: float,
        log: JobLog | None,
        *,
        spares_filters: bool = False,
        signalled: bool = False,
        stopping: Callable[[Scan], Stopper] = Stopping,
    ) -> None:
        """Processes that are `signalled` have had their SIGTERM from elsewhere."""
        self.spares_filters = spares_filters
        self.wake_at = self._due = time.monotonic() + grace
        self.left_some = False
        self._group, self._log = group, log
        self._filters_due = time.monotonic() + _FILTER_SECONDS
        self._killed_at = float("inf")
        self._unread = self._unread_bytes() if spares_filters else 0
        self._stopping = stopping(self._unspared) if grace > 0 and not signalled else None
        if self._stopping:
            self._stopping.advance(self._due)

    @property
    def heeded(self) -> bool:
        return self._stopping is not None and self._stopping.heeded

    def advance(self, latest: float, *, command_runs: bool) -> bool:
        """Returns whether there are processes to wait for. SIGKILL comes by `latest`."""
        now, kill_at = time.monotonic(), min(self._due, latest)
        if now < kill_at:
            if stopping := self._stopping:
                self.wake_at = min(kill_at, stopping.advance(kill_at))
            return command_runs or bool((stopping and stopping.saving) or job_processes(self._log))
        self._due = self._killed_at = min(self._killed_at, now)
        self.wake_at = now + _KILL_AGAIN_SECONDS
        family = self._kill()
        if family and now - self._killed_at > processes.STUCK_SECONDS:
            self.left_some = all(each.process.stuck for each in family)
        return bool(family) and not self.left_some

    def finish(self) -> None:
        """Kills the log's copier too, and does not wait for that."""
        while self.advance(0.0, command_runs=False):
            time.sleep(_KILL_AGAIN_SECONDS)
        if self._log and self._log.copier:
            with suppress(OSError):
                os.kill(self._log.copier, signal.SIGKILL)

    def filters_are_overdue(self, now: float) -> bool:
        """They get more time for as long as they go on reading."""
        if not self.spares_filters or now < self._filters_due:
            return False
        before, self._unread = self._unread, self._unread_bytes()
        if self._unread != before:
            self._filters_due = now + _FILTER_SECONDS
        elif self._unread and self._log:
            self._log.problem = "a process that it left behind stopped reading its output"
        return self._unread == before

    def _unread_bytes(self) -> int:
        return sum(unread_bytes(each.process.pid) for each in job_processes(self._log))

    def _spared(self, family: list[Status]) -> set[Status]:
        return _filters(family) if self.spares_filters else set()

    def _unspared(self) -> list[Status]:
        family = job_processes(self._log)
        spared = self._spared(family)
        return [each for each in family if each not in spared]

    def _kill(self) -> list[Status]:
        """Returns the processes that the job still had."""
        family = job_processes(self._log)
        spared = self._spared(family)
        # A whole group goes at one stroke, so that none escapes by forking.
        whole = {self._group} & {each.group for each in family} - {each.group for each in spared}
        for group in whole:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        for each in family:
            if each.group not in whole and each not in spared:
                each.process.signal(signal.SIGKILL)
        return family


def job_processes(log: JobLog | None) -> list[Status]:
    copier = log and log.copier
    return [each for each in processes.beneath() if each.process.pid != copier]


def is_from_systemd(received: signal.struct_siginfo | None) -> bool:
    """Whether it is the SIGTERM that systemd sends to every process of what it stops."""
    if received and received.si_signo == signal.SIGTERM:
        return processes.name_of(received.si_pid) in _SYSTEMD_NAMES
    return False


def _filters(family: list[Status]) -> set[Status]:
    reading = [each for each in family if reads_a_pipe(each.process.pid)]
    return {*reading, *processes.descendants([each.process.pid for each in reading], family)}
