"""A `concurrent.futures.Executor` whose calls are jobs."""

import atexit
import os
import signal
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from types import FrameType
from typing import Any, ParamSpec, TypeVar, Unpack

from taskq import values
from taskq.calls.following import Follower
from taskq.calls.future import Future
from taskq.calls.parcel import Calls
from taskq.calls.submitting import Submitter
from taskq.client import Client
from taskq.selection import States
from taskq.submit.options import SubmitOptions
from taskq.text import OsText
from taskq_protocol.errors import Refused, TaskqError
from taskq_protocol.values.units import counted

P = ParamSpec("P")
T = TypeVar("T")

_CANCELS_AT_ONCE = 50_000

# A follower's threads keep it alive while it has jobs, whatever becomes of its executor.
_followers: "weakref.WeakKeyDictionary[Follower, Client]" = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_followers.clear)


class Executor(futures.Executor):
    """Runs each call as a job, and each `map` as an array. The keywords are `Client.submit`'s.

    `python` is the interpreter on the nodes, which must be of this one's version.
    """

    def __init__(
        self,
        *,
        client: Client | None = None,
        python: OsText | None = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        self._client, self._owns_client = client or Client(), client is None
        self._submitter = Submitter(self._client, python, options)
        self._follower = Follower(self._client._connection)
        self._submitting = threading.RLock()
        self._is_shut_down = False
        self._pid = os.getpid()
        _followers[self._follower] = self._client

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Returns once the job is on disk. What cannot be pickled or queued raises here."""
        return self._start(fn, [[(args, kwargs)]], is_array=False)[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Queues one array, whose tasks make `chunksize` calls each, and yields values in order.

        With `buffersize`, only so many tasks are queued ahead of the one that is being read.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        size = values.whole_number("chunksize", chunksize, least=1)
        if buffersize is not None:
            buffersize = values.whole_number("buffersize", buffersize, least=1)
        calls = ((args, dict[str, Any]()) for args in zip(*iterables, strict=False))
        chunks = iter(lambda: list(islice(calls, size)), [])

        def start(count: int | None) -> list[Future[Any]]:
            if (first := next(chunks, None)) is None:
                return []
            return self._start(fn, islice(chain([first], chunks), count), is_array=True)

        return self._values(deque(start(buffersize)), deadline, start if buffersize else None)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """`cancel_futures` spares calls that are running. Ctrl-C during the wait does not."""
        with self._submitting:
            self._is_shut_down = True
        if os.getpid() != self._pid:
            return
        if cancel_futures:
            _cancel(self._client, self._follower.unfinished(), "pending")
        if wait:
            _await(self._follower, self._client)
            if self._owns_client:
                self._client.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(wait=False)
        if kind and os.getpid() == self._pid:
            if issubclass(kind, KeyboardInterrupt):
                _abandon(self._follower, self._client)
                return
            _tell_of_wait(self._follower, self._client, kind)
        self.shutdown()

    def _start(
        self, fn: Callable[..., Any], tasks: Iterable[Calls], *, is_array: bool
    ) -> list[Future[Any]]:
        if os.getpid() != self._pid:
            raise RuntimeError("an Executor cannot be used after a fork; make another")
        with self._submitting:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            queue, started = self._submitter.prepare(fn, tasks, is_array=is_array), []
            try:
                with _first_ctrl_c_deferred():  # or a job might run whose id nobody has
                    self._follower.add(started := queue())
            except KeyboardInterrupt:
                _cancel(self._client, started)
                raise
        return started

    def _values(
        self,
        waiting: deque[Future[Any]],
        deadline: float | None,
        start: Callable[[int], list[Future[Any]]] | None,
    ) -> Iterator[Any]:
        try:
            while waiting:
                chunk = waiting[0].result(deadline and deadline - time.monotonic())
                waiting.popleft()
                if start:
                    waiting += start(1)
                yield from chunk
        except KeyboardInterrupt:
            _cancel(self._client, waiting)
            raise
        finally:
            if os.getpid() == self._pid and not sys.is_finalizing():
                with suppress(TaskqError):
                    _cancel(self._client, waiting, "pending")


@contextmanager
def _first_ctrl_c_deferred() -> Iterator[None]:
    handler, held = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def hold(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, handler)
        held.append(partial(handler, number, frame))

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        for deliver in held:
            deliver()


def _tell_of_wait(follower: Follower, client: Client, kind: type[BaseException]) -> None:
    """A program that has failed would otherwise seem to hang, perhaps for days."""
    if count := sum(not future.done() for future in follower.unfinished()):
        calls = counted(count, "unfinished job")
        client._connection.notify(
            f"{kind.__name__} was raised; waiting for {calls}, which Ctrl-C cancels"
        )


def _cancel(client: Client, some: Iterable[Future[Any]], state: States | None = None) -> None:
    """Their futures are cancelled as the jobs end."""
    ids = (future.job.id for future in some if not future.done())
    while batch := list(islice(ids, _CANCELS_AT_ONCE)):
        with suppress(Refused):  # they have all just ended
            client.cancel(batch, state=state)


def _await(follower: Follower, client: Client) -> None:
    try:
        follower.join()
    except KeyboardInterrupt:
        _abandon(follower, client)
        raise


def _abandon(follower: Follower, client: Client) -> None:
    unfinished = follower.unfinished()
    _cancel(client, unfinished)
    for future in unfinished:
        future.settle_as_cancelled()


@atexit.register
def _at_exit() -> None:
    """As with the standard executors, a program ends only when its calls have."""
    # At a prompt, the last exception did not end the program.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    followers = list(_followers.items())
    if not isinstance(error, KeyboardInterrupt):
        with suppress(KeyboardInterrupt):
            for follower, client in followers:
                if error:
                    _tell_of_wait(follower, client, type(error))
                follower.join()
            return
    for follower, client in followers:
        _abandon(follower, client)
