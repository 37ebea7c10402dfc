"""Waiting for jobs. The broker holds each request open, and answers when something happens."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from taskq.connection import Connection
from taskq.values import Duration, duration
from taskq_protocol import limits
from taskq_protocol.errors import BrokerUnavailable, InvalidInput, Refused, WaitTimeout
from taskq_protocol.messages.jobs import JobInfo, TaskCounts
from taskq_protocol.messages.requests import Endings, Query, Wait, Waited, Watch
from taskq_protocol.values.units import counted

T = TypeVar("T")

Timeout = float | Duration | None
Progress = Callable[[TaskCounts], None]

_POLL_SECONDS = 3.0
_PROGRESS_SECONDS = 0.3


def wait_for(
    connection: Connection,
    ids: list[str],
    timeout: Timeout,
    progress: Progress | None = None,
    *,
    to_start: bool = False,
    patient: bool = False,
) -> Waited:
    """Unless it is `patient`, the broker must be there at first."""
    deadline = time.monotonic() + seconds_of(timeout)
    longest = _PROGRESS_SECONDS if progress else _POLL_SECONDS
    ask = partial(ask_by, connection, deadline)
    waited = (ask if patient else connection.call)(Wait(ids=ids, seconds=0), Waited)
    while True:
        if progress:
            progress(waited.counts)
        if not (waited.counts.pending if to_start else waited.counts.unfinished):
            return waited
        if time.monotonic() >= deadline:
            raise WaitTimeout(f"the wait timed out with {_unfinished(waited.counts)}")
        request = Wait(ids=ids, seconds=_left(deadline, longest), to_start=to_start)
        waited = ask(request, Waited)


def as_completed(
    connection: Connection, ids: list[str], timeout: Timeout, *, patient: bool
) -> Iterator[JobInfo]:
    """Not itself a generator, so that the clock starts and a wrong id is refused at the call."""
    deadline = time.monotonic() + seconds_of(timeout)
    request = _new_watch(ids)
    if patient:
        first = ask_by(connection, deadline, request, Endings)
    else:
        first = connection.call(request, Endings)
    return _endings(connection, request, first, deadline)


def first_to_end(connection: Connection, ids: list[str], timeout: Timeout) -> JobInfo:
    """Of several that have ended by now, the one that ended first."""
    if not ids:
        raise InvalidInput("no job is named, so none can be the first to end")
    deadline = time.monotonic() + seconds_of(timeout)
    ended: list[JobInfo] = []
    with suppress(WaitTimeout):
        ended.extend(as_completed(connection, ids, 0, patient=False))
    if ended:
        return min(ended, key=lambda job: job.ended_at or job.submitted_at)
    for job in as_completed(connection, ids, deadline - time.monotonic(), patient=True):
        return job
    raise Refused("the jobs have been pruned")


def _endings(
    connection: Connection, request: Watch, page: Endings, deadline: float
) -> Iterator[JobInfo]:
    ids = request.ids
    seen: set[str] = set()  # a broker that has restarted tells of them again
    while True:
        for job in page.jobs:
            if job.id not in seen:
                seen.add(job.id)
                yield job
        if page.forgotten:
            request = _new_watch(ids)
        elif not page.left:
            return
        elif not page.jobs and time.monotonic() >= deadline:
            raise WaitTimeout(f"the wait timed out with {counted(page.left, 'job')} unfinished")
        else:
            seconds = _left(deadline, _POLL_SECONDS)
            request = Watch(token=request.token, page=request.page + 1, seconds=seconds)
        page = ask_by(connection, deadline, request, Endings)


def _new_watch(ids: list[str]) -> Watch:
    return Watch(token=os.urandom(12).hex(), ids=ids, seconds=0)


def ask_by(connection: Connection, deadline: float, request: Query, result: type[T]) -> T:
    try:
        return connection.call_patiently(request, result, deadline)
    except BrokerUnavailable as error:
        raise WaitTimeout(f"the wait timed out, and {error.message}", error.hint) from None


def _left(deadline: float, most: float) -> float:
    return max(0.0, min(most, deadline - time.monotonic()))


def seconds_of(timeout: Timeout) -> float:
    if timeout is None:
        return math.inf
    if not isinstance(timeout, int | float):
        return duration("--timeout", timeout)
    if isinstance(timeout, float) and math.isnan(timeout):
        raise InvalidInput("--timeout is not a number")
    return max(0, min(timeout, limits.DURATION_SECONDS))


def _unfinished(counts: TaskCounts) -> str:
    states = {"running": counts.running, "pending": counts.pending}
    return " and ".join(f"{counted(n, 'job')} {state}" for state, n in states.items() if n)
