"""The steward process: it takes calls for a job on one node, and forks a process for each.

On the first node it also knows which step has what. It needs no daemon, nor even its keeper.
"""

import os
import resource
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from taskq_agent import processes
from taskq_agent.local.batch.calls import answer
from taskq_agent.local.batch.doors import Doors
from taskq_agent.local.batch.layout import Layout
from taskq_agent.local.batch.remarks import cancellation
from taskq_agent.local.batch.tasks import Site
from taskq_agent.local.forks import fork_with_line
from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.waiting import Signals, readable
from taskq_agent.processes import STEP_NAME
from taskq_protocol.host.spawning import adopt_orphans
from taskq_protocol.messages.steps import Shape, Share
from taskq_protocol.messages.streams import Pass

_TAKEN = {signal.SIGCHLD, signal.SIGTERM}


@dataclass
class _Step:
    layout: Layout
    overlaps: bool
    number: int | None = None
    shares: tuple[Share, ...] = ()


class Steward:
    def __init__(self, site: Site, keeper: JsonLine, doors: list[socket.socket]) -> None:
        self._site, self._job = site, site.job
        self._keeper: JsonLine | None = keeper
        self._signals = Signals(*_TAKEN)
        self._doors = Doors(doors, self._job.facts.secret)
        self._forks: set[int] = set()
        self._calls: dict[JsonLine, _Step | None] = {}  # in the order of their coming
        self._steps_begun = 0
        self._code: int | None = None  # once the job is ending

    def run(self) -> int:
        os.setsid()
        adopt_orphans()
        with suppress(OSError, ValueError):  # tasks get srun's limit
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        while self._code is None or self._calls:
            ready = readable([self._signals, self._keeper, *self._calls, *self._doors.sockets])
            self._hear_keeper()
            self._take_signals()
            if calling := [each for each in self._calls if each.fileno() in ready]:
                for call in calling:
                    self._hear(call)
                self._place_steps()
            for connection, admitted in self._doors.admit(ready):
                with connection, suppress(OSError):
                    self._fork_for(connection, admitted)
        return self._code

    def _hear_keeper(self) -> None:
        """Before any call, since the keeper speaks before it signals an srun."""
        while self._keeper and readable([self._keeper], 0):
            match message := self._keeper.hear():
                case {"ending": cause}:
                    self._end(cause=cause)
                case {"signal": number, "step": wanted}:
                    for call, step in self._calls.items():
                        if step and step.number is not None and wanted in (None, step.number):
                            call.tell(signal=number)
                case {} if not message:
                    self._keeper = None

    def _take_signals(self) -> None:
        # From systemd, or from an agent in the keeper's place. The tasks have had theirs.
        if signal.SIGTERM in self._signals.take() and self._code is None:
            self._code = 128 + signal.SIGTERM
        statuses = processes.reap().statuses
        self._forks -= statuses.keys()
        if any(statuses.values()):
            self._kill_strays()

    def _kill_strays(self) -> None:
        """What a foreman that was killed has left would stay on GPUs that other steps get."""
        table = [each for each in processes.everything() if each.process.pid not in self._forks]
        processes.signal_each(processes.descendants([os.getpid()], table), signal.SIGKILL)

    def _end(self, code: int = 128 + signal.SIGTERM, cause: str | None = None) -> None:
        if self._code is None:
            self._code = code
            for call in self._calls:
                call.tell(ending=cause)
            if cause and self._job.has_script and not self._job.rank:
                what = f"JOB {self._job.facts.number}"
                with suppress(OSError):
                    os.write(2, cancellation(what, self._job, timed_out=cause == "timeout"))

    def _hear(self, call: JsonLine) -> None:
        message: dict[str, Any] = call.hear()
        match message:
            case {"shape": fields}:
                shape = msgspec.convert(fields, Shape)
                self._calls[call] = _Step(Layout(self._job, shape), shape.overlap)
                if self._code is not None:
                    call.tell(ending=None)
                elif not self._place(call):
                    call.tell(busy=True)
            case {"release": code}:
                self._end(code)
            case {"aborting": _}:
                if self._code is None:
                    call.tell(signal=signal.SIGKILL)
            case {} if not message:
                call.close()
                del self._calls[call]

    def _place_steps(self) -> None:
        for call in self._calls if self._code is None else ():
            self._place(call)

    def _place(self, call: JsonLine) -> bool:
        step = self._calls[call]
        if step is None or step.number is not None:
            return False
        holders = (each for each in self._calls.values() if each and not each.overlaps)
        if shares := step.layout.beside([share for each in holders for share in each.shares]):
            step.number, step.shares = self._steps_begun, shares
            self._steps_begun += 1
            if not call.tell(number=step.number, shares=msgspec.to_builtins(shares)):
                call.tell(too_large=True)
        return bool(shares)

    def _fork_for(self, connection: socket.socket, admitted: Pass) -> None:
        site, is_ending = self._site, self._code is not None
        signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)
        try:
            pid, call = fork_with_line(
                STEP_NAME,
                [lambda: signal.set_wakeup_fd(-1)],
                [connection.fileno()],
                lambda steward: answer(site, steward, connection, admitted, is_ending=is_ending),
            )
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _TAKEN)
        self._forks.add(pid)
        self._calls[call] = None
