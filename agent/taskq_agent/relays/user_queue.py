"""One user's attempts on one relay. The kinds of call take turns at its workers."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import SupportsFloat

from msgspec.structs import replace

from taskq_agent.executor import Tell
from taskq_agent.loop import Loop, Timer
from taskq_agent.relays.attempts import STOPPED, RelayedAttempt
from taskq_agent.relays.chores.cancelling import Cancelling
from taskq_agent.relays.chores.chore import Attempts, Chore
from taskq_agent.relays.chores.polling import Polling
from taskq_agent.relays.chores.submitting import Submitting
from taskq_agent.relays.chores.tidying import Tidying
from taskq_agent.relays.definition import Definition
from taskq_agent.relays.grace import KINDS_THAT_SIGNAL, grace_of
from taskq_agent.relays.lanes import Lanes
from taskq_agent.relays.quotas import quota_of
from taskq_agent.relays.store import Record, Store
from taskq_agent.relays.workers import Worker
from taskq_agent.uploads.store import HeadStore
from taskq_protocol.messages.attempts import Held, Launch
from taskq_protocol.values.units import counted

_GATHER_SECONDS = 0.02  # for the rest of an array to arrive


class UserQueue:
    def __init__(
        self,
        loop: Loop,
        lanes: Lanes,
        store: Store,
        tell: Tell,
        keep_logs: SupportsFloat,
        uploads: HeadStore | None,
    ) -> None:
        self.attempts: Attempts = {}
        self.on_trouble: Callable[[], None] = lambda: None
        self._loop, self._lanes, self._store, self._tell = loop, lanes, store, tell
        self._polling = Polling(self.attempts)
        self._cancelling = Cancelling(self.attempts, self._polling)
        self._submitting = Submitting(
            self.attempts, store, self._polling, self._cancelling, uploads
        )
        self._tidying = Tidying(self.attempts, store, keep_logs)
        self._polling.on_recovery = self._hurry
        self._polling.on_ending = self._submitting.hurry  # which may make room under a limit
        # Next in turn first. Tidying waits for a submission: it removes the claims that fence it.
        self._lane_of = {
            self._cancelling: lanes.for_following,
            self._polling: lanes.for_following,
            self._submitting: lanes.for_submitting,
            self._tidying: lanes.for_submitting,
        }
        self._timer: Timer | None = None

    @property
    def trouble(self) -> str | None:
        return next(filter(None, map(self._trouble_of, self.attempts.values())), None)

    def held(self) -> list[Held]:
        return [self._held(each) for each in self.attempts.values() if not each.record.forgotten]

    def recover(self, record: Record) -> None:
        attempt = self.attempts[record.key] = RelayedAttempt(record)
        attempt.in_flight = attempt.submitted and attempt.remote_id is None
        self._announce(attempt)
        self._wake(0)

    def start(self, launch: Launch) -> None:
        record = Record(key=launch.key, user=launch.user)
        if self._lanes.definition.spec.kind in KINDS_THAT_SIGNAL:
            record.grace = grace_of(launch)
        attempt = self.attempts[launch.key] = RelayedAttempt(record, launch, quota_of(launch))
        if launch.request and launch.request.array and (limit := launch.request.array.limit):
            attempt.message = f"its array runs at most {counted(limit, 'task')} at once"
        if self._trouble_of(attempt) or attempt.message:
            self._announce(attempt)
        self._wake(_GATHER_SECONDS)

    def stop(self, attempt: RelayedAttempt, grace: float | None) -> None:
        attempt.stop(grace)
        if attempt.waiting:
            attempt.conclude(STOPPED)
            self._announce(attempt)
        elif attempt.in_flight:
            self._polling.expect_news(self._lanes.definition.settings)
        self._wake(_GATHER_SECONDS)

    def forget(self, attempt: RelayedAttempt) -> None:
        attempt.record.forgotten = attempt.record.result is not None
        self._wake(_GATHER_SECONDS)

    def drop_logs(self, names: Iterable[str]) -> None:
        self._tidying.logs_to_drop += names
        self._wake(_GATHER_SECONDS)

    def drop_copies(self, names: Iterable[str]) -> None:
        self._tidying.copies_to_drop += names
        self._wake(_GATHER_SECONDS)

    def redefine(self, definition: Definition) -> None:
        """New settings may have cured what went wrong."""
        self._lanes.redefine(definition)
        self._hurry()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._lanes.close()

    # Choosing the next call

    def _hurry(self) -> None:
        for chore in self._lane_of:
            chore.hurry()
        self._wake(0)

    def _wake(self, seconds: float) -> None:
        if self._timer and self._timer.callback and self._timer.due <= time.monotonic() + seconds:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.later(seconds, self._step)

    def _step(self) -> None:
        self._timer = None
        self._submitting.settle(self._lanes.lock)
        now, soonest = time.monotonic(), math.inf
        for chore, lane in self._lane_of.items():
            worker, free_at = lane()
            due = free_at if free_at == math.inf else max(free_at, chore.due)
            if due <= now:
                self._lane_of[chore] = self._lane_of.pop(chore)
                self._begin(chore, worker)
                self._wake(0)
                return
            soonest = min(soonest, due)
        if soonest < math.inf:
            self._wake(soonest - now)

    def _begin(self, chore: Chore, worker: Worker) -> None:
        if (pending := chore.begin(self._lanes.definition)) is None:
            with self._reporting():
                return

        def on_result(result: object) -> None:
            with self._reporting():
                pending.then(result)
            self._wake(0)

        worker.ask(pending.call, pending.kind, on_result)

    # Telling the broker

    def _trouble_of(self, attempt: RelayedAttempt) -> str | None:
        """Until the backend has a job, any call that fails is the best word on why."""
        polling, cancelling = self._polling.trouble, self._cancelling.trouble
        if attempt.waiting:
            return self._submitting.trouble_of(attempt) or polling or cancelling
        if attempt.unwanted:
            return cancelling or polling
        if attempt.in_flight and attempt.submitted:
            return polling or cancelling
        return polling if attempt.submitted else None

    def _held(self, attempt: RelayedAttempt) -> Held:
        return attempt.held(self._trouble_of(attempt))

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        """Stores what changes in the block, and then tells it."""
        before = [(each, replace(each.record)) for each in self.attempts.values()]
        yield
        for chore in (self._polling, self._cancelling):
            if chore.trouble and not chore.needed:
                chore.succeeded()
        with suppress(sqlite3.Error):  # a handle is all that must be stored; polls find the rest
            self._store.save(each.record for each, record in before if each.record != record)
        for each, record in before:
            if each.record != record or each.told != (self._trouble_of(each) or each.message):
                self._announce(each)
        self.on_trouble()

    def _announce(self, attempt: RelayedAttempt) -> None:
        held = self._held(attempt)
        attempt.told = held.relayed.message if held.relayed else None
        for news in filter(None, (held.relayed, held.progress)):
            self._tell(news)
