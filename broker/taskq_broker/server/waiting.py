"""Clients that wait for jobs to end. They are answered as it happens; no one polls."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from taskq_broker.core.changes import stored_jobs
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.core.selection import select, without_overlap
from taskq_broker.core.steps import Steps
from taskq_broker.server.calls import OpenCall, Recipient
from taskq_broker.server.errands import Errands
from taskq_broker.server.queries import JobReader
from taskq_protocol import limits
from taskq_protocol.errors import NotReady
from taskq_protocol.messages.jobs import JOB_STATES, TaskCounts
from taskq_protocol.messages.requests import Wait, Waited
from taskq_protocol.values.ids import JobId

_FAILURES_SHOWN = 10
LEAST_WEIGHT = limits.PENDING_JOBS_A_USER // limits.WAITS_A_USER


@dataclass(slots=True)
class _Waiter:
    call: OpenCall
    ids: list[JobId]
    deadline: float
    remaining: list[JobId]  # only the last is watched, so a round costs little
    to_start: bool


class Waiters:
    """A connection has one wait at a time: its next takes the place of the last."""

    def __init__(self, long_answers: Errands) -> None:
        self._long_answers = long_answers
        self._waiters: dict[Recipient, _Waiter] = {}
        self._weights: Counter[str] = Counter()

    def add(self, cluster: Cluster, call: OpenCall, request: Wait) -> Steps[None]:
        ids = list(without_overlap((yield from select(cluster, request.ids))))
        call = self._long_answers.latest(call)
        self._remove(call.recipient)
        user, weight = call.caller.user, _weight(ids)
        if self._weights[user] + weight > limits.PENDING_JOBS_A_USER:
            raise NotReady(
                f"a user may have {limits.WAITS_A_USER:,} waits at once, "
                f"for {limits.PENDING_JOBS_A_USER:,} jobs and arrays in all"
            )
        self._weights[user] += weight
        deadline = cluster.now.monotonic + request.seconds
        self._waiters[call.recipient] = _Waiter(call, ids, deadline, ids.copy(), request.to_start)

    @property
    def next_deadline(self) -> float:
        return min((waiter.deadline for waiter in self._waiters.values()), default=float("inf"))

    def due(self, cluster: Cluster, reader: JobReader) -> Iterator[tuple[OpenCall, Steps[Waited]]]:
        """The calls whose time has come, each with the work of answering it."""
        for waiter in list(self._waiters.values()):
            while waiter.remaining and _is_there(cluster, waiter.remaining[-1], waiter.to_start):
                waiter.remaining.pop()
            if not waiter.remaining or cluster.now.monotonic >= waiter.deadline:
                call = waiter.call
                self._remove(call.recipient)
                if not is_revoked(cluster, call.caller):
                    yield call, _summary(cluster, reader.seen_by(call.caller), waiter.ids)

    def _remove(self, recipient: Recipient) -> None:
        if waiter := self._waiters.pop(recipient, None):
            self._weights[waiter.call.caller.user] -= _weight(waiter.ids)


def _weight(ids: list[JobId]) -> int:
    return max(len(ids), LEAST_WEIGHT)


def _is_there(cluster: Cluster, id: JobId, to_start: bool) -> bool:
    tally = cluster.tally(id) if id.number in cluster.submissions else None
    return not (tally and (tally.pending if to_start else tally.unfinished))


def _summary(cluster: Cluster, reader: JobReader, ids: list[JobId]) -> Steps[Waited]:
    counts, unsuccessful, unneeded = TaskCounts(), [], 0
    for id in ids:
        if tally := cluster.tally(id):
            for state in JOB_STATES:
                counts.add(state, getattr(tally, state))
            if tally.state == "cancelled" and (yield from _was_unneeded(cluster, id)):
                unneeded += tally.cancelled
            elif tally.state != "succeeded":
                unsuccessful.append(id)
        if cluster.pace.due():
            yield
    shown = islice(unsuccessful, 0 if counts.unfinished else _FAILURES_SHOWN)
    return Waited(counts, reader.page_of(shown, with_attempts=False).jobs, unneeded)


def _was_unneeded(cluster: Cluster, id: JobId) -> Steps[bool]:
    """Whether all of it that was cancelled was for a failure that never came."""
    if job := cluster.archive.job(id):
        return job.unneeded
    first = cluster.archive.jobs(id.number, ["cancelled"], None, 1)  # which most often settles it
    for jobs in chain([first], stored_jobs(cluster.archive, id.number, ["cancelled"])):
        if not all(job.unneeded for job in jobs):
            return False
        if cluster.pace.due(len(jobs)):
            yield
    return True
