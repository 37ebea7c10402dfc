"""Waiting on signals, and on descriptors however high their numbers. Keepers use this."""

import math
import os
import select
import signal
import time
from collections.abc import Iterable
from typing import Protocol

_LONGEST_SECONDS = 3600.0


class Source(Protocol):
    def fileno(self) -> int: ...


def readable(sources: Iterable[Source | None], until: float = math.inf) -> set[int]:
    """Their descriptors. `until` is on the monotonic clock, and it may return sooner."""
    poll = select.poll()
    for source in filter(None, sources):
        poll.register(source.fileno(), select.POLLIN)
    left = min(max(until - time.monotonic(), 0.0), _LONGEST_SECONDS)
    return {descriptor for descriptor, _ in poll.poll(math.ceil(left * 1000))}


class Signals:
    """A descriptor that is readable once one of them has come."""

    def __init__(self, *numbers: int) -> None:
        self._reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def fileno(self) -> int:
        return self._reading

    def take(self) -> set[int]:
        return set(os.read(self._reading, 4096)) if readable([self], 0) else set()
