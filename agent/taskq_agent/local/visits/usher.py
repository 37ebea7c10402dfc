"""The usher process: the parent and subreaper of what one `exec` starts.

The job's own signals pass it by. The keeper's SIGTERM, or its death, ends all beneath it.
"""

import os
import select
import signal
import time
from contextlib import suppress
from typing import Any

from taskq_agent import processes
from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.visits.interior import Interior, open_terminal
from taskq_agent.local.waiting import Signals
from taskq_protocol.host.spawning import adopt_orphans, end_with_parent

# From SIGHUP to SIGKILL. A job's end does not wait as long as it takes to notice.
_HANG_UP_SECONDS, _LAST_SECONDS = 2.0, 0.1
_KILL_AGAIN_SECONDS = 0.05
# Not told by getppid, which names a dying keeper until its last thread has gone.
_KEEPER_DIED = signal.SIGHUP


class Usher:
    def __init__(self, visit: JsonLine, interior: Interior, keeper: int) -> None:
        self._visit: JsonLine | None = visit
        self._interior, self._keeper = interior, keeper
        self._signals = Signals(signal.SIGCHLD, signal.SIGTERM, _KEEPER_DIED)
        self._command: int | None = None
        self._kill_at: float | None = None
        self._dismissal: int | None = None  # the signal

    def run(self) -> int:
        adopt_orphans()
        end_with_parent(_KEEPER_DIED)
        while os.getppid() == self._keeper or self._command:
            sources: list[Any] = [self._signals, self._visit]
            pause = None if self._kill_at is None else _KILL_AGAIN_SECONDS
            readable = select.select([*filter(None, sources)], [], [], pause)[0]
            if dismissals := self._signals.take() & {signal.SIGTERM, _KEEPER_DIED}:
                self._dismissal = self._dismissal or dismissals.pop()
                self._hang_up(_LAST_SECONDS)
            elif self._visit and self._visit in readable:
                self._obey(self._visit)
            if self._kill_at is not None and time.monotonic() >= self._kill_at:
                processes.signal_each(processes.beneath(), signal.SIGKILL)
            if not self._reap() and (self._dismissal or not self._visit):
                break
        return 0

    def _obey(self, visit: JsonLine) -> None:
        match message := visit.hear():
            case {"command": _}:
                try:
                    self._start(visit, message)
                except OSError as error:
                    visit.tell(refusal=f"cannot start a process: {error.strerror}")
                    self._visit = None
            case {"signal": number} if self._command:
                with suppress(OSError):
                    os.killpg(self._command, number)
            case {} if not message:
                self._visit = None
                self._hang_up(_HANG_UP_SECONDS)

    def _start(self, visit: JsonLine, request: dict[str, Any]) -> None:
        if window := request["window"]:
            terminal, its = open_terminal(window)
            ours, theirs = [terminal] * 2, [its] * 3
        else:
            keys, output, errors = os.pipe(), os.pipe(), os.pipe()
            ours, theirs = [keys[1], output[0], errors[0]], [keys[0], output[1], errors[1]]
        self._command = self._interior.start(request["command"], theirs, window and window["term"])
        visit.tell(ours, started=True)
        for descriptor in {*ours, *theirs}:
            os.close(descriptor)

    def _hang_up(self, seconds: float) -> None:
        kill_at = time.monotonic() + seconds
        self._kill_at = min(kill_at, self._kill_at or kill_at)
        processes.signal_each(processes.beneath(), signal.SIGHUP, signal.SIGCONT)

    def _reap(self) -> bool:
        """Returns whether any is left. What a command leaves behind runs until the job ends."""
        reaped = processes.reap()
        if self._visit and self._command in reaped.statuses:
            self._visit.tell(
                status=os.waitstatus_to_exitcode(reaped.statuses[self._command]),
                with_the_job=self._dismissal == signal.SIGTERM,
                with_the_keeper=self._dismissal == _KEEPER_DIED,
            )
            self._visit = None
        return reaped.has_more
