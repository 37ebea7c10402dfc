"""A command from its start until the job's last process is gone."""

import math
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from taskq_agent.local.keeping.confinement import is_out_of_memory
from taskq_agent.local.keeping.dossier import Dossier
from taskq_agent.local.keeping.reception import Reception
from taskq_agent.local.keeping.termination import (
    Stopper,
    Termination,
    is_from_systemd,
    job_processes,
)
from taskq_agent.local.keeping.watchdog import Watchdog
from taskq_agent.local.logs.job_log import JobLog
from taskq_agent.local.signals.family import Scan
from taskq_agent.local.signals.forewarning import Forewarning
from taskq_agent.local.signals.stopping import Stopping
from taskq_agent.local.terms import Deadlines, deadlines

if TYPE_CHECKING:
    from taskq_agent.local.keeping.batch_attempt import BatchAttempt

WAKE = {signal.SIGCHLD, signal.SIGUSR1, signal.SIGIO, signal.SIGTERM}
WAKE_SECONDS = 1.0

# After the command, for the log's copier to end, which spares most jobs a search of /proc.
_SETTLE_SECONDS = 0.05
# The start of a job that ends sooner is told with its end, which saves the broker a commit.
_ANNOUNCE_SECONDS = 0.02
_BLOCK_BYTES = 512


class Supervision:
    """It adds what it learns to `ending`, the fields of the record's last entry."""

    def __init__(
        self,
        command: int,
        started: float,
        log: JobLog,
        dossier: Dossier,
        watchdog: Watchdog,
        ending: dict[str, Any],
        reception: Reception,
        batch: "BatchAttempt | None",
    ) -> None:
        self._command, self._started, self._log = command, started, log
        self._dossier, self._terms = dossier, dossier.terms
        self._watchdog, self._ending, self._reception = watchdog, ending, reception
        self._termination: Termination | None = None
        self._exited = math.inf
        self._batch = batch
        text, warning = dossier.execution.get("signal"), batch.warning if batch else Forewarning
        self._warning = warning(text, lambda: job_processes(log)) if text else None

    def wait(self, take_orders: Callable[[signal.struct_siginfo | None], None]) -> None:
        woken = None
        while True:
            take_orders(woken)  # also at first, since no signal was blocked in `spawn`
            ran, remain = "status" not in self._ending, self._reap()
            if "status" in self._ending:
                self._reception.close()
                if self._batch:
                    self._batch.end_steps()
            # Whatever woke us, since the job may have had its own first.
            pending = signal.sigtimedwait({signal.SIGTERM}, 0)
            if ran and not self._termination and any(map(is_from_systemd, (woken, pending))):
                self._ending["cause"] = "shutdown" if self._terms.shutdown else "systemd"
                self._terminate(self._terms.grace, signalled=True)
            if not remain or (until := self._advance()) is None:
                return
            woken = signal.sigtimedwait(WAKE, max(0.0, until - time.monotonic()))

    def _advance(self) -> float | None:
        """Returns when to do so again, unless nothing is left to wait for."""
        now, due = time.monotonic(), deadlines(self._terms, self._started)
        if now < due.end and is_out_of_memory(self._dossier.claim):
            due = due._replace(end=now, cause="memory")
        if "status" in self._ending:
            self._exited = min(self._exited, now)
        self._reception.tend()
        if self._batch:
            for order in self._dossier.take_signals():
                self._batch.signal(order["signal"], order["to"], order["step"])
        announce, settled = self._started + _ANNOUNCE_SECONDS, self._exited + _SETTLE_SECONDS
        if now >= announce:
            if problem := self._log.keep_copying():
                self._dossier.add("warning", message=problem)
            self._dossier.tell()
        if "status" in self._ending and not self._is_stopping:
            self._watchdog.touch("the input of a process that it left behind", "leftover")
        else:
            self._watchdog.touch("one of its processes", "signalling")
        self._stop_if_due(now, due, settled)
        soon = math.inf
        if termination := self._termination:
            remain = termination.advance(due.kill, command_runs=now < self._exited)
            self._ending["heeded"] = self._ending.get("heeded") or termination.heeded
            if not remain:
                self._watchdog.rest()
                self._reap()
                self._ending["spent"] = termination.left_some
                return None
            soon = termination.wake_at
        elif self._warning and self._terms.time_limit and now < self._exited:
            soon = self._warning.advance(self._started + self._terms.time_limit)
        self._watchdog.rest()
        moments = (announce, settled, soon, due.end, due.kill, now + WAKE_SECONDS)
        return min(each for each in moments if each > now)

    @property
    def _is_stopping(self) -> bool:
        return self._termination is not None and not self._termination.spares_filters

    def _stop_if_due(self, now: float, due: Deadlines, settled: float) -> None:
        termination, grace = self._termination, self._terms.grace
        time_is_up = now >= due.end or (termination and termination.filters_are_overdue(now))
        if time_is_up and not self._is_stopping:
            if "status" not in self._ending:
                self._ending["cause"] = due.cause
            self._terminate(min(grace, due.kill - now))
        elif termination is None and now >= settled:
            self._terminate(grace, spares_filters=True)

    def _terminate(self, grace: float, **how: bool) -> None:
        stopping: Callable[[Scan], Stopper] = Stopping
        if self._batch:
            stopping = partial(self._batch.dismissal, self._ending.get("cause"))
        self._termination = Termination(self._command, grace, self._log, stopping=stopping, **how)

    def _reap(self) -> bool:
        """Returns whether any process is left."""
        ending, log = self._ending, self._log
        try:
            while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, used = reaped
                if pid == log.copier:
                    log.on_copier_exit(status)
                    continue
                ending["cpu"] = ending.get("cpu", 0.0) + used.ru_utime + used.ru_stime
                ending["memory"] = max(ending.get("memory", 0), used.ru_maxrss << 10)
                ending["stored"] = ending.get("stored", 0) + used.ru_oublock * _BLOCK_BYTES
                if pid == self._command and "status" not in ending:
                    ending["status"] = os.waitstatus_to_exitcode(status)
                    if self._warning:
                        ending["warned"] = self._warning.was_given(self._terms.grace)
        except ChildProcessError:
            return False
        return True
