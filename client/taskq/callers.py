"""The processes that led to this one: which of them is the user's shell, script or program."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from taskq_protocol.host.proc import stat_fields

# Of /proc/PID/stat, counted from after the name.
_PARENT, _SESSION, _STARTED, _IGNORED_SIGNALS = 1, 3, 19, 30


class Caller(NamedTuple):
    name: str  # no other process has it
    earliest: float  # its start is between these two, by the broker's clock
    latest: float
    is_a_prompt: bool


def callers(brokers_clock: Callable[[], float]) -> list[Caller]:
    """This process, and then its ancestors as far as they are in its session."""
    before, now, after = _uptime(), brokers_clock(), _uptime()
    tick = 1 / os.sysconf("SC_CLK_TCK")
    pid, session, line = os.getpid(), os.getsid(0), []
    with suppress(OSError):  # it has gone, or is hidden from us
        while pid:
            fields = stat_fields(pid)
            if int(fields[_SESSION]) != session:
                break
            ticks = int(fields[_STARTED])
            start = now - after + ticks * tick, now - before + (ticks + 1) * tick
            # Ctrl-Z must not stop the shell that takes the terminal back.
            is_a_prompt = bool(int(fields[_IGNORED_SIGNALS]) >> (signal.SIGTSTP - 1) & 1)
            line.append(Caller(f"{pid}@{ticks}", *start, is_a_prompt))
            pid = int(fields[_PARENT])
    return line or [Caller("", now, now, is_a_prompt=False)]


def _uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
