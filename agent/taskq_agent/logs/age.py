"""How old a log must look before `keep_logs` takes it, given what the clock has done."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from taskq_agent.errands import Lane
from taskq_agent.loop import Loop
from taskq_agent.settings import Settings
from taskq_protocol.host.clock import SteadyClock, read_uptime
from taskq_protocol.host.files import write_durably
from taskq_protocol.wire.codec import Malformed, pack, unpack

_ANSWER_SECONDS = 0.5
_READ_SECONDS = 5.0
_SAVE_SECONDS = 3600.0


class LogAge:
    def __init__(self, loop: Loop, state: Path, settings: Settings) -> None:
        self._path, self._settings = state / "clock", settings
        self._clock = self._load(state)
        self._lane = Lane(str(state), _ANSWER_SECONDS)
        self._next_save = 0.0
        self._read()
        loop.every(_READ_SECONDS, self._read)

    def __float__(self) -> float:
        """In seconds, as of now."""
        self._read()
        return self._clock.apparent_age(self._settings.config.keep_logs)

    def _load(self, state: Path) -> SteadyClock:
        with suppress(OSError, Malformed):
            return unpack(self._path.read_bytes(), SteadyClock)
        with suppress(OSError):  # nothing is proven since the node was made
            return SteadyClock(min(time.time(), (state / "identity.json").stat().st_mtime))
        return SteadyClock(time.time())

    def _read(self) -> None:
        if self._clock.observe(time.time(), read_uptime()):
            self._next_save = 0.0
        if time.monotonic() >= self._next_save:
            with suppress(OSError):
                self._lane.call(partial(write_durably, self._path, pack(self._clock)))
                self._next_save = time.monotonic() + _SAVE_SECONDS
