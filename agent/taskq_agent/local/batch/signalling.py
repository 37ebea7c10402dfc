"""Slurm's way with a signal: every process gets it, at once, whether it handles it or not."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from taskq_agent import processes
from taskq_agent.local.signals.family import Member, Scan, family_of
from taskq_agent.local.signals.stopping import Stopping
from taskq_agent.processes import STEP_NAME, STEWARD_NAME, Process, Status
from taskq_protocol.values.time_signal import TimeSignal

_MOST_SCANS = 5
_LATE_SECONDS = 1.0
# Slurm looks this often, so a warning that is due from the start finds the job's handlers set.
_STARTING_SECONDS = 30.0


def signal_all(scan: Scan, number: int) -> None:
    if number == signal.SIGTERM:
        with _frozen(scan) as family:
            for each in family:
                each.process.signal(number)
    else:
        processes.signal_each(scan(), number)


class Dismissal:
    """In the place of `Stopping`. Scripts for Slurm count on their traps running at once.

    A program that handles SIGTERM is left to `Stopping`, with its workers and readers, since
    their end would crash its save.
    """

    def __init__(self, scan: Scan) -> None:
        self.heeded = False
        self._scan = scan
        self._savers: set[Process] | None = None
        self._stopping = Stopping(self._scan_savers)

    @property
    def saving(self) -> bool:
        return self._stopping.saving

    def advance(self, kill_at: float) -> float:
        """Returns when to call it again."""
        if self._savers is None:
            with _frozen(self._scan) as family:
                self.heeded = any(each.handles(signal.SIGTERM) for each in family)
                self._savers = _savers_among(family)
                for process in {each.process for each in family} - self._savers:
                    process.signal(signal.SIGTERM)
        return self._stopping.advance(kill_at) if self._savers else kill_at

    def _scan_savers(self) -> list[Status]:
        assert self._savers is not None
        table = list(self._scan())
        known = (each.process.pid for each in table if each.process in self._savers)
        self._savers |= {each.process for each in processes.descendants(known, table)}
        return [each for each in table if each.process in self._savers]


def _savers_among(family: list[Member]) -> set[Process]:
    programs = [it for it in family if not it.is_shell and it.name not in (STEWARD_NAME, STEP_NAME)]
    found = [each for each in programs if each.handles(signal.SIGTERM)]
    for member in found:
        pipes = member.written_pipes
        readers = (each for each in programs if each.input_pipe in pipes)
        found += [each for each in {*member.children, *readers} if each not in found]
    return {each.process for each in found}


@contextmanager
def _frozen(scan: Scan) -> Iterator[list[Member]]:
    """Stopped for the block, so that none escapes by forking. Children resume first."""
    stopped: dict[Process, None] = {}
    try:
        for _ in range(_MOST_SCANS):
            family = family_of(scan())
            if not (fresh := [each.process for each in family if each.process not in stopped]):
                break
            for process in fresh:
                process.signal(signal.SIGSTOP)
                stopped[process] = None
        yield family
    finally:
        for process in reversed(stopped):  # even one that the last scan left out
            process.signal(signal.SIGCONT)


class SlurmWarning:
    """sbatch's --signal: given once for each time limit, whether or not anything handles it."""

    def __init__(self, text: str, give: Callable[[int], None]) -> None:
        self._signal, self._give = TimeSignal.parse(text), give
        self._warned_of = -math.inf
        self._earliest: float | None = None
        self._is_due = True

    def was_given(self, grace: float) -> bool:
        return time.monotonic() <= self._warned_of + grace + _LATE_SECONDS

    def advance(self, limit: float) -> float:
        """Returns when to call it again. All times are on the monotonic clock."""
        now, moment = time.monotonic(), limit - self._signal.lead
        if self._earliest is None:
            pause = min(_STARTING_SECONDS, (limit - now) / 2)
            self._earliest = now + pause if moment < now + _LATE_SECONDS else now
        if now < (moment := max(moment, self._earliest)):
            self._is_due = True
            return moment
        if self._is_due:
            self._is_due, self._warned_of = False, limit
            self._give(self._signal.number)
        return math.inf
