"""Reading a job's log, and following it as it grows."""

import time
from collections.abc import Generator, Iterator
from typing import Literal

from msgspec.structs import replace

from taskq.connection import Connection
from taskq.labels import Labeller
from taskq.listing import list_jobs
from taskq.long_logs import Shortcuts
from taskq.pending_notes import PendingNotes
from taskq.values import whole_number
from taskq_protocol.errors import BrokerUnavailable, InvalidInput, NotReady, Refused, TaskqError
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.log_rests import LogRest
from taskq_protocol.messages.requests import ListJobs, LogChunk, ReadLog, ShowJob, Wait, Waited

_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.25
_EXPLAIN_SECONDS = 0.5
_ONE_OF_SEVERAL_SECONDS = 3.0  # for so long, a node that does not answer holds up the others' logs


def read_rank(rank: object) -> int | Literal["all"]:
    if rank == "all":
        return "all"
    try:
        return whole_number("--rank", rank)
    except InvalidInput as error:
        raise InvalidInput(error.message, "give a node's number, from 0, or `all`") from None


class LogReader:
    """One reading of the log of a job, or of each task of an array in turn."""

    def __init__(
        self,
        connection: Connection,
        *,
        follow: bool,
        tail: int | None,
        attempt: int | None,
        rank: int | Literal["all"],
        timestamps: bool = False,
    ) -> None:
        self._connection = connection
        self._ask = connection.call_patiently if follow else connection.call
        self._follow, self._tail, self._attempt = follow, tail, attempt
        self._rank, self._timestamps = rank, timestamps
        labelled = timestamps or rank == "all"
        self._labeller = Labeller(times=timestamps, ranks=rank == "all") if labelled else None
        self._pending_notes = PendingNotes(connection.notify)
        self._shortcuts = Shortcuts(connection)
        self._noted: set[str] = set()
        self._unread: TaskqError | None = None  # why some rank's log is missing
        self._explain_at = time.monotonic() + _EXPLAIN_SECONDS

    def read(self, id: str) -> Iterator[bytes]:
        job = self._connection.call(ShowJob(id), JobInfo)
        if job.task_counts is None:
            yield from filter(None, self._read_job(job))
        for task in list_jobs(self._ask, ListJobs(array=id)) if job.task_counts else ():
            if (self._attempt or 0) > (task.attempt or 0) and task.ended:
                continue
            for position, data in enumerate(filter(None, self._read_job(task))):
                if position == 0:
                    self._connection.notify(f"the log of task {task.id}:")
                yield data
        if self._unread:
            raise self._unread

    def _read_job(self, job: JobInfo) -> Iterator[bytes]:
        first = ReadLog(id=job.id, attempt=self._attempt, tail=self._tail, times=self._timestamps)
        while True:
            if self._rank == "all" and job.nodes > 1:
                chunk = yield from self._read_ranks(first)
            else:
                chunk = yield from self._read_one(
                    replace(first, rank=0 if self._rank == "all" else self._rank)
                )
            if not (self._follow and chunk.attempt and chunk.attempt_ended) or self._attempt:
                return
            if not self._await_attempt(job.id, chunk):
                return
            self._connection.notify(f"job {job.id} goes on with attempt {chunk.attempt + 1}")
            first = replace(first, attempt=chunk.attempt + 1, tail=None)

    def _read_one(self, request: ReadLog) -> Generator[bytes, None, LogChunk]:
        """One attempt's log. Returns its last piece."""
        pauses = _pauses()
        while True:
            chunk = self._ask(request, LogChunk)
            yield self._text(request, chunk)
            request = _after(request, chunk)
            if chunk.rest:
                request = yield from self._read_rest(request, chunk.rest)
            if self._is_last(chunk):
                yield self._labeller.finish(request.rank) if self._labeller else b""
                return chunk
            if chunk.data:
                pauses = _pauses()
            if not chunk.more:
                self._pause(request.id, next(pauses), explain=chunk.offset is None)

    def _read_rest(self, request: ReadLog, rest: LogRest) -> Generator[bytes, None, ReadLog]:
        """Returns the request for what follows."""
        offset = rest.start
        for data in self._shortcuts.read(request, rest):
            offset += len(data)
            yield self._text(request, LogChunk(data=data))
        return replace(request, offset=offset)

    def _read_ranks(self, first: ReadLog) -> Generator[bytes, None, LogChunk]:
        """All of one attempt's logs: in turn, or if they are followed, as they grow."""
        assert self._labeller is not None
        ranks, attempt, waited = self._await_ranks(first)
        first = replace(first, attempt=attempt, tail=None if waited else first.tail)
        left = {rank: replace(first, rank=rank) for rank in range(ranks)}
        last, pauses = LogChunk(), _pauses()
        while left:
            is_idle = True
            for rank in list(left) if self._follow else [min(left)]:
                try:
                    chunk = self._connection.call(left[rank], LogChunk, _ONE_OF_SEVERAL_SECONDS)
                except (BrokerUnavailable, NotReady, Refused) as error:
                    is_over = self._gives_up(rank, error)
                else:
                    yield self._text(left[rank], chunk)
                    left[rank], last = _after(left[rank], chunk), chunk
                    is_idle, is_over = is_idle and not chunk.more, self._is_last(chunk)
                    pauses = _pauses() if chunk.data else pauses
                if is_over:
                    del left[rank]
                    yield self._labeller.finish(rank)
            if left and is_idle and self._follow:
                self._pause(first.id, next(pauses), explain=last.offset is None)
        return last

    def _await_ranks(self, first: ReadLog) -> tuple[int, int | None, bool]:
        """How many logs there are, which a relay makes one; of which attempt; if it was awaited."""
        for turn, pause in enumerate(_pauses()):
            job = self._ask(ShowJob(first.id), JobInfo)
            attempts = job.attempts or []
            number = first.attempt or len(attempts)
            if 0 < number <= len(attempts):
                attempt = attempts[number - 1]
                if attempt.state != "pending" or not self._follow:  # or it may yet be handed back
                    return len(attempt.placements), number, turn > 0
            elif job.ended or not self._follow or number > len(attempts) + 1:
                break
            self._pause(first.id, pause, explain=True)
        return 1, first.attempt, False

    def _gives_up(self, rank: int, error: TaskqError) -> bool:
        """The others are read on: when a node has gone, their logs are wanted most."""
        problem = f"rank {rank}: {error.message}"
        if self._follow and isinstance(error, BrokerUnavailable | NotReady):
            self._note_once(f"{problem}; still waiting")
            return False
        self._unread = self._unread or Refused(problem, error.hint)
        return True

    def _is_last(self, chunk: LogChunk) -> bool:
        return not chunk.more and (not self._follow or chunk.attempt_ended or chunk.job_ended)

    def _await_attempt(self, id: str, last: LogChunk) -> bool:
        """Whether another follows the one that has ended."""
        pauses = _pauses()
        latest, ended = last.latest_attempt, last.job_ended
        while latest == last.attempt and not ended:
            self._pause(id, next(pauses), explain=True)
            job = self._ask(ShowJob(id), JobInfo)
            latest, ended = len(job.attempts or ()), job.ended
        return latest != last.attempt

    def _text(self, request: ReadLog, chunk: LogChunk) -> bytes:
        if chunk.note:
            self._note_once(chunk.note)
        if self._timestamps and chunk.data:
            if chunk.times is None:
                self._note_once(
                    "the log has no times: taskq notes none for a job that a relay or "
                    "an older taskq runs"
                )
            elif not all(second for _, second in chunk.times):
                self._note_once("the times of some lines were not kept")
        return self._labeller.label(request.rank, chunk) if self._labeller else chunk.data

    def _note_once(self, note: str) -> None:
        if note not in self._noted:
            self._noted.add(note)
            self._connection.notify(note)

    def _pause(self, id: str, seconds: float, *, explain: bool) -> None:
        if explain and time.monotonic() >= self._explain_at:
            self._explain_at = time.monotonic() + _EXPLAIN_SECONDS
            self._pending_notes.tell(self._ask(ShowJob(id), JobInfo))
        # Unlike a sleep, this returns the moment that the job ends.
        self._ask(Wait(ids=[id], seconds=seconds), Waited)


def _after(request: ReadLog, chunk: LogChunk) -> ReadLog:
    if chunk.offset is None:  # there is no log yet, so all of it will be news
        return replace(request, offset=None, tail=None)
    return replace(request, attempt=chunk.attempt, offset=chunk.offset, tail=None)


def _pauses() -> Iterator[float]:
    pause = _SHORTEST_PAUSE
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_PAUSE)
