"""Settling futures as their jobs end: one thread hears of that, and one fetches what takes time."""

import heapq
import itertools
import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from taskq.calls import replies
from taskq.calls.collecting import Collector, Uncollectable
from taskq.calls.future import Future
from taskq.calls.replies import Note
from taskq.connection import Connection
from taskq.diagnosis import diagnose
from taskq_protocol import limits
from taskq_protocol.errors import BrokerUnavailable, KeyRefused, Refused, TaskqError
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.requests import Endings, Wait, Waited, Watch

# A new job is watched only from the next poll, so they are short while jobs are coming.
_POLL_SECONDS = (0.02, 0.5)
_TRY_AGAIN_SECONDS = 0.5
_NODE_PATIENCE_SECONDS = 3600.0
_FINAL = (Uncollectable, KeyRefused)


class _Errand(NamedTuple):
    due: float
    turn: int
    future: Future[Any]
    job: JobInfo
    note: Note
    since: float | None = None  # its node has been out of reach


class Follower:
    """Its threads last only while it has jobs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._changed = threading.Condition()
        self._unfinished: dict[str, Future[Any]] = {}
        self._errands: list[_Errand] = []
        self._turns = itertools.count()
        self._added_at = 0.0
        self._threads: dict[str, threading.Thread] = {}

    def add(self, futures: Iterable[Future[Any]]) -> None:
        with self._changed:
            self._unfinished |= {future.job.id: future for future in futures}
            self._added_at = time.monotonic()
            for work in (self._watch, self._run_errands):
                if (name := work.__name__) not in self._threads:
                    thread = threading.Thread(target=work, name=f"taskq{name}", daemon=True)
                    thread.start()
                    self._threads[name] = thread

    def unfinished(self) -> list[Future[Any]]:
        with self._changed:
            return list(self._unfinished.values())

    def join(self) -> None:
        """Until every job has ended, and every future's callbacks have run."""
        with self._changed:
            if threading.current_thread() in self._threads.values():
                raise RuntimeError("a future's callback cannot wait for its executor")
            self._changed.wait_for(lambda: not self._threads)

    def _retire(self, name: str) -> None:
        del self._threads[name]
        self._changed.notify_all()

    def _watch(self) -> None:
        while True:
            with self._changed:
                if not self._unfinished:
                    return self._retire("_watch")
                ids = list(itertools.islice(self._unfinished, limits.JOBS_A_REQUEST // 2))
                added_at = self._added_at
            try:
                self._watch_until_more_come(ids, added_at)
            except Refused:
                self._fail_the_unknown(ids)
                time.sleep(_TRY_AGAIN_SECONDS)
            except BaseException as error:  # nobody must wait for ever
                for id in ids:
                    self._fail(id, error)

    def _watch_until_more_come(self, ids: list[str], added_at: float) -> None:
        token, began = os.urandom(12).hex(), time.monotonic()
        least, most = _POLL_SECONDS
        for number in itertools.count():
            seconds = min(most, least + (time.monotonic() - added_at) / 10)
            named = [] if number else ids
            request = Watch(token=token, page=number, ids=named, seconds=seconds, with_returns=True)
            page = self._connection.call_patiently(request, Endings)
            for job in page.jobs:
                self._on_end(job)
            has_paid_off = time.monotonic() - began > len(ids) / 10_000
            if page.forgotten or not page.left or (self._added_at != added_at and has_paid_off):
                return

    def _fail_the_unknown(self, ids: list[str]) -> None:
        """One job that has been pruned is enough for a watch to be refused."""
        for number, tasks in itertools.groupby(ids, lambda id: id.partition("_")[0]):
            try:
                self._connection.call_patiently(Wait(ids=[number], seconds=0), Waited)
            except TaskqError as error:
                for id in tasks:
                    self._fail(id, error)

    def _fail(self, id: str, error: BaseException) -> None:
        with self._changed:
            future = self._unfinished.pop(id, None)
        if future:
            future.fail(error)

    def _on_end(self, job: JobInfo) -> None:
        if (future := self._unfinished.get(job.id)) is None:  # it was retried, and ended again
            return
        note = Note.taken_from(job)
        if job.reason == EndReason.USER:
            future.settle_as_cancelled()
        elif note.data is not None and note.is_the_outcome(job):
            future.settle(partial(replies.open_reply, job, note, note.own_data(), future.sent))
        with self._changed:
            del self._unfinished[job.id]
            if note.file or not future.done():
                heapq.heappush(self._errands, _Errand(0.0, next(self._turns), future, job, note))
                self._changed.notify_all()

    def _run_errands(self) -> None:
        collector = Collector(self._connection)
        while True:
            while errand := self._next_errand():
                self._run(errand, collector)
                del errand  # its value may be large
            collector.close()
            with self._changed:
                if not self._errands and "_watch" not in self._threads:
                    return self._retire("_run_errands")

    def _next_errand(self) -> _Errand | None:
        with self._changed:
            while self._errands or "_watch" in self._threads:
                pause = self._errands[0].due - time.monotonic() if self._errands else None
                if pause is not None and pause <= 0:
                    return heapq.heappop(self._errands)
                self._changed.wait(pause)
        return None

    def _run(self, errand: _Errand, collector: Collector) -> None:
        future, job, note = errand.future, errand.job, errand.note
        is_wanted = note.is_the_outcome(job) and not future.done()
        try:
            data = collector.take(job, note, future.sent, wanted=is_wanted) if note.file else b""
        except BaseException as error:
            if is_wanted:
                self._on_trouble(errand, error)
                return
            data = b""
        if is_wanted:
            future.settle(partial(replies.open_reply, job, note, data, future.sent))
        elif not future.done():
            with suppress(Exception):
                job.diagnosis = diagnose(self._connection, job)
            future.fail(replies.without_reply(job, note))

    def _on_trouble(self, errand: _Errand, error: BaseException) -> None:
        job, note, now = errand.job, errand.note, time.monotonic()
        since = (
            now if errand.since is None or isinstance(error, BrokerUnavailable) else errand.since
        )
        may_pass = isinstance(error, TaskqError) and not isinstance(error, _FINAL)
        if may_pass and now - since < _NODE_PATIENCE_SECONDS:
            again = errand._replace(due=now + _TRY_AGAIN_SECONDS, since=since)
            with self._changed:
                heapq.heappush(self._errands, again)
            return
        did = f"raised {note.raised}" if note.raised else "returned a value"
        what = f"{did}, but {note.file} on {job.node} cannot be fetched: {error}"
        errand.future.fail(replies.failure(job, what))
