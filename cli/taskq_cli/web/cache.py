"""Answers of the broker that all tabs and scrapers share."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from taskq import TaskqError

T = TypeVar("T")

REFRESH_SECONDS = 2.0

_KEYS = 64
# An answer that was slow is kept for longer, so that a large cluster's broker has time to schedule.
_REST_FACTOR = 10
_LONGEST_REST_SECONDS = 15.0


@dataclass(slots=True)
class _Entry(Generic[T]):
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: T | None = None
    error: TaskqError | None = None
    expires: float = float("-inf")


class Cache(Generic[T]):
    """Asks once for all who want the same, and not at all while no one does."""

    def __init__(
        self, seconds: float = REFRESH_SECONDS, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._seconds = seconds
        self._clock = clock
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry[T]] = {}

    def get(self, key: Hashable, fetch: Callable[[T | None], T]) -> T:
        """`fetch` is given the last value, if any. Its failure is shared too."""
        entry = self._entry(key)
        with entry.lock:
            if (started := self._clock()) >= entry.expires:
                try:
                    entry.value, entry.error = fetch(entry.value), None
                    rest = min(_REST_FACTOR * (self._clock() - started), _LONGEST_REST_SECONDS)
                    entry.expires = self._clock() + max(self._seconds, rest)
                except TaskqError as error:
                    entry.error, entry.expires = error, self._clock() + REFRESH_SECONDS
            if entry.error:
                raise entry.error.with_traceback(None)
            assert entry.value is not None
            return entry.value

    def _entry(self, key: Hashable) -> _Entry[T]:
        with self._lock:
            entry = self._entries.pop(key, _Entry[T]())
            self._entries[key] = entry  # the first is now the one longest unused
            if len(self._entries) > _KEYS:
                del self._entries[next(iter(self._entries))]
            return entry
