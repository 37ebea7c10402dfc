"""Waiting for jobs to end, as a series of long polls."""

import math
import time
from collections.abc import Callable

from taskq.connection import Connection
from taskq.values import Duration, duration
from taskq_protocol.errors import BrokerUnavailable, InvalidInput, WaitTimeout
from taskq_protocol.jobs import TaskCounts
from taskq_protocol.requests import Wait, Waited
from taskq_protocol.units import counted

Timeout = float | Duration | None
Progress = Callable[[TaskCounts], None]

_POLL_SECONDS = 3.0
_PROGRESS_SECONDS = 0.3


def wait_for(
    connection: Connection, ids: list[str], timeout: Timeout, progress: Progress | None = None
) -> Waited:
    deadline = time.monotonic() + _seconds(timeout)
    longest = _PROGRESS_SECONDS if progress else _POLL_SECONDS

    def poll() -> Wait:
        return Wait(ids=ids, seconds=max(0.0, min(longest, deadline - time.monotonic())))

    waited = connection.call(Wait(ids=ids, seconds=0), Waited)
    while True:
        if progress:
            progress(waited.counts)
        if not waited.counts.unfinished:
            return waited
        if time.monotonic() >= deadline:
            raise WaitTimeout(f"the wait timed out with {_unfinished(waited.counts)}")
        try:
            waited = connection.call_patiently(poll(), Waited, deadline)
        except BrokerUnavailable as error:
            raise WaitTimeout(f"the wait timed out, and {error.message}", error.hint) from None


def _seconds(timeout: Timeout) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float):
        return duration("--timeout", timeout)
    if math.isnan(timeout):
        raise InvalidInput("--timeout is not a number")
    return timeout


def _unfinished(counts: TaskCounts) -> str:
    states = {"running": counts.running, "pending": counts.pending}
    return " and ".join(f"{counted(n, 'job')} {state}" for state, n in states.items() if n)
