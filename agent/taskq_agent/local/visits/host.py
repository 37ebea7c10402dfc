"""The host process: the first of a shell's job that can be attached to. It has the terminal.

When it exits, the keeper ends whatever is left, as for any job.
"""

import fcntl
import math
import os
import re
import select
import signal
import termios
import time
from contextlib import suppress
from typing import Any

from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.visits.interior import Interior, open_terminal
from taskq_agent.local.waiting import Signals
from taskq_protocol.host.spawning import shell_status

_RECENT_BYTES = 256 << 10
_PIECE_BYTES = 64 << 10
# A caller who was stopped, or lost their link, while they waited must not keep the GPUs.
_ANSWER_SECONDS = 30.0
# For a shell to save its history, and to pass the hang-up on.
_HANG_UP_SECONDS = 2.0
# What a terminal answers by typing, as editors and fish ask it to; and what sets its clipboard.
_ONLY_ONCE = rb"""(?x) \x05 | \x1bZ
    | \x1b\[ (?: [>=]?\d*c | \??[\d;]*n | \??\d+\$p | >\d*q | \?u | \?\d+m | (?:1[13-9]|2[01])t )
    | \x1b\] (?: [\d;]+\? | 52;[^\a\x1b]* ) (?: \a | \x1b\\ )
    | \x1bP [+$]q [^\x1b]* \x1b\\
"""


class _Viewer:
    """The attendant of whoever is attached. It writes their keys to the terminal itself."""

    def __init__(self, visit: JsonLine, pipe: int, position: int) -> None:
        self.visit, self.pipe, self.position = visit, pipe, position
        self.moved_at = time.monotonic()
        os.set_blocking(pipe, False)

    @property
    def is_stalled(self) -> bool:
        """As behind a laptop that sleeps, for which TCP would hold the shell up far longer."""
        return time.monotonic() >= self.moved_at + _ANSWER_SECONDS

    def leave(self, **last_word: Any) -> None:
        self.visit.tell(**last_word)
        self.visit.close()
        os.close(self.pipe)


class Host:
    """Positions count all that the shell has written. Only its `_recent` end is kept."""

    def __init__(
        self, keeper: JsonLine, interior: Interior, command: list[str], keep: float
    ) -> None:
        self._keeper: JsonLine | None = keeper
        self._interior, self._command, self._keep = interior, command, keep
        self._signals = Signals(signal.SIGCHLD, signal.SIGTERM)
        self._callers: list[JsonLine] = []  # who have yet to say where they left off
        self._viewer: _Viewer | None = None
        self._shell = self._terminal = self._turn = self._written = 0
        self._recent = bytearray()
        self._ends_at = time.monotonic() + _ANSWER_SECONDS

    def run(self) -> int:
        while time.monotonic() < self._ends_at:
            self._take_turn()
            if signal.SIGTERM in self._signals.take():
                if not self._shell:
                    return 128 + signal.SIGTERM
                # An interactive shell ignores SIGTERM, and would hold the GPUs through the grace.
                os.kill(self._shell, signal.SIGHUP)
            if self._shell and (reaped := os.waitpid(self._shell, os.WNOHANG))[0]:
                status = os.waitstatus_to_exitcode(reaped[1])
                self._part(status)
                return shell_status(status)
        return self._give_up()

    def _take_turn(self) -> None:
        viewer = self._viewer
        unsent = self._written - viewer.position if viewer else 0
        sources: list[Any] = [self._signals, self._keeper, viewer and viewer.visit, *self._callers]
        sources.append(self._terminal if unsent < _PIECE_BYTES else None)
        due = viewer.moved_at + _ANSWER_SECONDS if viewer and unsent else self._ends_at
        left = None if due == math.inf else max(0.0, due - time.monotonic())
        sinks = [viewer.pipe] if viewer and unsent else []
        readable, writable, _ = select.select([*filter(None, sources)], sinks, [], left)
        if self._terminal in readable:
            self._read()
        if viewer and (writable or not unsent):
            self._write(viewer)
        if viewer and (viewer.visit in readable or viewer.is_stalled):
            viewer.leave()
            self._change_viewer(None)
        if self._keeper and self._keeper in readable:
            message = self._keeper.hear()
            self._callers += map(JsonLine, message.get("descriptors", ()))
            self._keeper = self._keeper if message else None
        for caller in [each for each in self._callers if each in readable]:
            self._callers.remove(caller)
            self._admit(caller)

    def _admit(self, visit: JsonLine) -> None:
        request = visit.hear()
        # One who was taken over while their link was down must not take it back unasked.
        if not request or request["turn"] not in (None, self._turn):
            visit.tell(displaced=True)
            visit.close()
            return
        window = request["window"]
        if not self._shell:
            self._terminal, its = open_terminal(window)  # `its` stays open, so reads never fail
            os.set_blocking(self._terminal, False)
            self._shell = self._interior.start(self._command, [its] * 3, window["term"])
        termios.tcsetwinsize(self._terminal, (window["rows"], window["columns"]))
        if self._viewer:
            self._viewer.leave(displaced=True)
        if self._turn and request["turn"] is None:
            with suppress(OSError):  # so that an editor draws its screen again
                os.killpg(os.tcgetpgrp(self._terminal) or self._shell, signal.SIGWINCH)
        # An answer would come too late, and land at the prompt. NULs keep the positions true.
        self._recent = bytearray(re.sub(_ONLY_ONCE, lambda it: bytes(len(it[0])), self._recent))
        self._turn += request["turn"] is None
        position = self._resumed_from(request["position"])
        output, pipe = os.pipe()
        visit.tell([self._terminal, output], turn=self._turn, position=position)
        os.close(output)
        self._change_viewer(_Viewer(visit, pipe, position))

    def _resumed_from(self, seen: int) -> int:
        """What is kept may begin within a character or an escape, but a line does not."""
        oldest = self._written - len(self._recent)
        if seen >= oldest:
            return min(seen, self._written)
        return oldest + self._recent.find(b"\n") + 1

    def _change_viewer(self, viewer: _Viewer | None) -> None:
        self._viewer = viewer
        self._ends_at = math.inf if viewer else time.monotonic() + self._keep
        if self._keeper:
            self._keeper.tell(until=None if viewer else self._ends_at)

    def _read(self) -> int:
        try:
            piece = os.read(self._terminal, _PIECE_BYTES)
        except OSError:
            return 0
        self._recent += piece
        self._written += len(piece)
        unsent = self._written - self._viewer.position if self._viewer else 0
        del self._recent[: -max(_RECENT_BYTES, unsent)]
        return len(piece)

    def _write(self, viewer: _Viewer) -> None:
        start = len(self._recent) - (self._written - viewer.position)
        viewer.moved_at = time.monotonic()
        with suppress(OSError):  # that it has gone shows on its visit
            viewer.position += os.write(viewer.pipe, self._recent[start:])

    def _part(self, status: int) -> None:
        """With what the shell wrote last. A process that it left behind may write for ever."""
        if viewer := self._viewer:
            last = self._written + _PIECE_BYTES
            while self._written < last and self._read():
                pass
            with suppress(OSError):  # so that the GPUs do not wait for a slow link
                fcntl.fcntl(viewer.pipe, fcntl.F_SETPIPE_SZ, 2 * _RECENT_BYTES)
            self._write(viewer)
            viewer.leave(status=status, with_the_job=False)

    def _give_up(self) -> int:
        if not self._shell:
            _log("the `taskq shell` that asked for this job has gone, or does not answer")
            return 1
        _log("nobody attached to the shell in time, so it was hung up")
        os.kill(self._shell, signal.SIGHUP)
        deadline = time.monotonic() + _HANG_UP_SECONDS
        while not os.waitpid(self._shell, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.02)
        return 128 + signal.SIGHUP


def _log(line: str) -> None:
    with suppress(OSError):
        os.write(2, f"{line}\n".encode())
