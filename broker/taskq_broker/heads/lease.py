"""The leader's hold on the lock: a deadline on each call, renewals, and the fence before a send.

The server may free the lock at any moment, as at its restart, and a leader that is cut off is not
told. So the leader trusts an answer for only a moment, and its successor lets that moment pass.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from taskq_broker.ledger.errors import LedgerError
from taskq_broker.ledger.postgresql.leadership import Candidate
from taskq_broker.model.heads import LEASE_SECONDS, NOTE_SECONDS

log = logging.getLogger(__name__)

TRUST_SECONDS = 0.8
_WATCH_SECONDS = 0.25
# A loop that neither turns nor computes is hung, as on a dead disk. One that only computes gets as
# long as systemd's watchdog would give it.
_HUNG_SECONDS = 8.0
_SPINNING_SECONDS = 120.0


def now() -> float:
    """It counts a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Lease:
    def __init__(self, candidate: Candidate, step_down: Callable[[str], NoReturn]) -> None:
        """`step_down` may be called in any thread."""
        self._candidate, self._on_loss = candidate, step_down
        self._losing = threading.Lock()
        self.renew: Callable[[], None] = candidate.ping
        self._turn = threading.RLock()
        self._depth, self._extra = 0, 0.0
        self._deadline = math.inf  # of the call that is under way
        self._trusted_until = -math.inf
        self._ended = threading.Event()
        self._progress = _Progress()
        for work in (self._keep, self._watch):
            threading.Thread(target=work, daemon=True).start()

    def beat(self) -> None:
        """From the broker's loop, at each turn."""
        self._progress.beat()

    @contextmanager
    def guard(self, extra: float = 0.0) -> Iterator[None]:
        """Around each use of the connection, which may take `extra` seconds beyond the lease.

        If the connection is lost, nothing comes out of it: neither a result nor an error.
        """
        with self._turn:
            self._depth += 1
            try:
                if self._depth == 1:
                    self._deadline = now() + LEASE_SECONDS
                if extra >= self._extra + 1:
                    self._candidate.allow(extra)
                    self._extra, self._deadline = extra, now() + LEASE_SECONDS + extra
                yield
            except BaseException as error:
                self._require_connection(error)
                raise
            finally:
                self._depth -= 1
                self._require_connection("its connection to the database is closed")
                if not self._depth:
                    self._end_call()

    def confirm(self) -> None:
        """Before anything is sent. It returns only while no other broker can be serving."""
        if now() < self._trusted_until:
            return
        with self.guard():  # whose deadline ends this, if no answer is quick enough
            while now() >= self._trusted_until:
                asked = now()
                try:
                    self._candidate.ping()
                except LedgerError as error:
                    self._step_down(f"the database does not confirm its lock ({error})")
                self._trusted_until = asked + TRUST_SECONDS

    def end(self) -> None:
        """Before the connection is closed on purpose."""
        with self._turn:
            self._ended.set()

    def _step_down(self, why: str) -> NoReturn:
        """The first reason is the true one. The lock goes first, in case the log is what hangs."""
        with self._losing:
            self._candidate.cut()
            self._on_loss(why)

    def _require_connection(self, why: object) -> None:
        if self._candidate.is_lost and not self._ended.is_set():
            self._step_down(str(why))

    def _end_call(self) -> None:
        if self._extra and not self._ended.is_set():
            self._extra, self._deadline = 0.0, now() + LEASE_SECONDS
            try:
                self._candidate.allow(0)
            except LedgerError as error:
                self._step_down(str(error))
        self._deadline = math.inf

    def _keep(self) -> None:
        """In a thread, so that a long load or round does not cost the lock."""
        complaint = None
        while not self._ended.wait(NOTE_SECONDS):
            try:
                with self.guard():
                    if not self._ended.is_set():
                        self.renew()
                complaint = None
            except LedgerError as error:  # as with a full disk; the session has shown that it lives
                if complaint != (complaint := str(error)):
                    log.error("cannot note this head in the database: %s", error)

    def _watch(self) -> None:
        while not self._ended.wait(_WATCH_SECONDS):
            if now() > self._deadline:
                self._step_down("the database has not answered within the lease")
            if why := self._progress.complaint(is_excused=bool(self._extra)):
                self._step_down(why)


class _Progress:
    """Whether the thread that does the broker's work gets on. At first, that is the caller's."""

    def __init__(self) -> None:
        self._follow()
        self._beats = self._seen_beats = 0
        self._seen_cpu = 0.0
        self._idle_looks = self._beatless_looks = 0

    def beat(self) -> None:
        if not self._beats:
            self._follow()
        self._beats += 1

    def complaint(self, *, is_excused: bool) -> str | None:
        """Looks are counted and not timed, so that a pause of the whole process is no hang."""
        try:
            cpu = time.clock_gettime(self._clock)
        except OSError:  # the thread has ended, and the loop is about to begin
            cpu = self._seen_cpu
        turned = is_excused or self._beats != self._seen_beats
        self._idle_looks = 0 if turned or cpu != self._seen_cpu else self._idle_looks + 1
        self._beatless_looks = 0 if turned or not self._beats else self._beatless_looks + 1
        self._seen_beats, self._seen_cpu = self._beats, cpu
        if self._idle_looks * _WATCH_SECONDS > _HUNG_SECONDS:
            return "its loop hangs"
        if self._beatless_looks * _WATCH_SECONDS > _SPINNING_SECONDS:
            return "a round does not end"
        return None

    def _follow(self) -> None:
        self._clock = time.pthread_getcpuclockid(threading.get_ident())
