"""Asking the backend about all the attempts that it has, or may have."""

import time
from collections.abc import Callable

from taskq_agent.relays.calls import Poll, RemoteStatus
from taskq_agent.relays.chores.chore import Attempts, Chore
from taskq_agent.relays.definition import Definition, OwnOptions
from taskq_agent.relays.workers import IDLE_SECONDS, PendingCall
from taskq_protocol.errors import TaskqError

_FIRST_PAUSE = 1.0


class Polling(Chore):
    def __init__(self, attempts: Attempts) -> None:
        super().__init__(attempts)
        self.on_recovery: Callable[[], None] = lambda: None
        self.on_ending: Callable[[], None] = lambda: None
        self._pause = 0.0

    @property
    def needed(self) -> bool:
        return any(each.submitted for each in self._attempts.values())

    def expect_news(self, settings: OwnOptions) -> None:
        self._pause = min(_FIRST_PAUSE, settings.poll_interval)
        if not self.trouble:
            self.not_before = min(self.not_before, time.monotonic() + self._pause)

    def begin(self, definition: Definition) -> PendingCall:
        settings = definition.settings
        asked = {
            each: each.handle(settings.result_timeout)
            for each in self._attempts.values()
            if each.submitted
        }

        def on_polled(result: dict[str, RemoteStatus] | TaskqError) -> None:
            if isinstance(result, TaskqError):
                self.failed(str(result))
                return
            if self.trouble:
                self.on_recovery()
            self.succeeded()
            missing = {each for each in asked if each.missing_since is not None}
            for attempt, handle in asked.items():
                if seen := result.get(handle.key):
                    attempt.observe(handle, seen, settings.result_timeout)
            awaited = {each for each in asked if each.submitted and each.missing_since is not None}
            self._pause = (
                _FIRST_PAUSE if awaited - missing else max(_FIRST_PAUSE, 1.5 * self._pause)
            )
            self._pause = min(self._pause, settings.poll_interval)
            if awaited:  # an idle worker would be dismissed, with the accounts that it has read
                self._pause = min(self._pause, IDLE_SECONDS / 2)
            self.not_before = time.monotonic() + self._pause
            if not all(each.submitted for each in asked):
                self.on_ending()

        return PendingCall(Poll(list(asked.values())), dict[str, RemoteStatus], on_polled)
