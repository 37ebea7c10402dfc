"""A second thread, for when the first hangs on a path.

Nothing but a fatal signal interrupts such a call, and handing every call to another thread
would slow short jobs. So the main thread only notes what it is about to touch.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

TICK_SECONDS = 0.4

_STACK_BYTES = 512 << 10


class Touch(NamedTuple):
    what: str
    cause: str  # of the attempt's end, if it does not answer
    since: float


class Watchdog:
    def __init__(self) -> None:
        self.on_stall: Callable[[Touch], None] = lambda touch: None
        self._touch: Touch | None = None
        self._turn = threading.Lock()
        threading.stack_size(_STACK_BYTES)
        threading.Thread(target=self._watch, daemon=True).start()

    def touch(self, what: str, cause: str) -> None:
        """Until `rest`, the attempt's orders and its link belong to `on_stall`."""
        with self._turn:
            self._touch = Touch(what, cause, time.monotonic())

    def rest(self) -> None:
        """Like `touch`, it never returns once `on_stall` has given the attempt up."""
        with self._turn:
            self._touch = None

    def _watch(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._turn, suppress(OSError):
                if self._touch and time.monotonic() - self._touch.since > TICK_SECONDS:
                    self.on_stall(self._touch)
