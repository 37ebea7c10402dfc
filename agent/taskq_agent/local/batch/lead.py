"""A step's lead, on the job's first node: srun's one partner, who speaks to all the foremen.

Threads carry what those say to srun. The main one never writes to it once tasks run, so signals
and limits are not held up by an srun that is stopped.
"""

import math
import os
import signal
import time
from contextlib import suppress
from threading import Lock, Thread
from typing import Any

import msgspec

from taskq_agent.local.batch.job import BatchJob
from taskq_agent.local.batch.layout import Layout
from taskq_agent.local.batch.remarks import COMPLETING
from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.waiting import readable
from taskq_protocol.errors import Refused, StreamBroken, TaskqError
from taskq_protocol.messages import steps as said
from taskq_protocol.messages.steps import EndTasks, Share, StartStep, TasksEnded
from taskq_protocol.messages.visits import Consumed, FromCaller, Interrupt
from taskq_protocol.wire.steps import PATIENCE_SECONDS, call_here, call_node
from taskq_protocol.wire.streams import Stream

_BUSY = "Requested nodes are busy"
_TOO_LARGE = "taskq cannot start so many tasks in one step; split it"
_AGAIN_SECONDS = 1.0


def call_rank(job: BatchJob, rank: int) -> Stream:
    node = job.facts.nodes[rank]
    if rank == job.rank == 0 and (stream := call_here(job.key)):
        return stream
    return call_node(node.address, node.port or 0, job.facts.secret)


class _Bell:
    def __init__(self) -> None:
        self._descriptor = os.eventfd(0, os.EFD_NONBLOCK)

    def fileno(self) -> int:
        return self._descriptor

    def ring(self) -> None:
        os.eventfd_write(self._descriptor, 1)

    def hush(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._descriptor)


class Lead:
    def __init__(self, job: BatchJob, steward: JsonLine, srun: Stream, step: StartStep) -> None:
        self._job, self._srun, self._step = job, srun, step
        self._steward: JsonLine | None = steward
        self._foremen: dict[int, Stream] = {}  # by rank
        self._consumed: dict[int, int] = {}  # of the input, by those that are still at work
        self._credited = 0
        self._statuses: list[int] = []
        self._limit_at = self._kill_at = math.inf
        self._has_srun = True
        self._lock, self._bell = Lock(), _Bell()

    def run(self) -> None:
        try:
            self._begin(*self._await_turn())
            while self._consumed:
                self._take_turn()
        finally:
            if self._step.ends_job and self._steward and not self._job.has_script:
                code = said.exit_code(self._statuses) if self._statuses else 1
                self._steward.tell(release=code)

    def _await_turn(self) -> tuple[int, tuple[Share, ...]]:
        steward, patience = self._steward, self._step.patience
        assert steward is not None
        Layout(self._job, self._step.shape)
        if not steward.tell(shape=msgspec.to_builtins(self._step.shape)):
            raise Refused(_TOO_LARGE)
        until = math.inf
        while time.monotonic() < until:
            ready = readable([steward, self._srun], until)
            if self._srun.fileno() in ready:
                raise StreamBroken("srun has gone")
            match steward.hear() if ready else None:
                case {"number": number, "shares": shares}:
                    return number, msgspec.convert(shares, tuple[Share, ...])
                case {"busy": _} if patience is None:
                    self._srun.send(said.Busy(_BUSY))
                case {"busy": _}:
                    until = time.monotonic() + (patience or 0)
                case {"too_large": _}:
                    raise Refused(_TOO_LARGE)
                case {}:
                    raise Refused(COMPLETING)
        raise Refused(_BUSY)

    def _begin(self, number: int, shares: tuple[Share, ...]) -> None:
        """No task starts unless every node has answered."""
        job, facts = self._job, self._job.facts
        self._foremen = {share.rank: self._reach(share.rank) for share in shares}
        placed = said.Placed(
            number=number,
            tasks=sum(len(share.tasks) for share in shares),
            name=facts.name,
            user=job.user,
            array=facts.array_number,
            index=facts.task,
            grace=job.grace,
        )
        self._srun.send(placed)
        self._srun.expect(said.Proceed)
        self._order(said.StartTasks(step=self._step, number=number, shares=shares, hosts=job.hosts))
        self._limit_at = time.monotonic() + (self._step.time_limit or math.inf)
        self._consumed = dict.fromkeys(self._foremen, 0)
        for rank in self._foremen:
            Thread(target=self._follow, args=[rank], daemon=True).start()

    def _reach(self, rank: int) -> Stream:
        """A step that is starting outlasts as long a stall of the network as one that runs."""
        patience, has_told = self._step.patience, False
        until = time.monotonic() + (PATIENCE_SECONDS if patience is None else patience)
        while True:
            try:
                return call_rank(self._job, rank)
            except StreamBroken as error:
                why = f"{self._job.facts.nodes[rank].name}: {error.message}"
            now = time.monotonic()
            if now >= until or readable([self._steward, self._srun], now + _AGAIN_SECONDS):
                raise Refused(why)
            if not has_told:
                has_told = True
                self._srun.send(said.Busy(why))

    def _take_turn(self) -> None:
        srun = self._srun if self._has_srun else None
        ready = readable([self._steward, srun, self._bell], min(self._limit_at, self._kill_at))
        self._bell.hush()
        if self._steward and self._steward.fileno() in ready:
            self._obey(self._steward.hear())
        if srun and srun.fileno() in ready:
            self._hear_srun()
        if time.monotonic() >= self._limit_at:
            self._limit_at = math.inf
            self._order(EndTasks(timed_out=True))
        if time.monotonic() >= self._kill_at:
            self._kill_at = math.inf
            self._order(EndTasks(at_once=True))

    def _obey(self, message: dict[str, Any]) -> None:
        match message:
            case {"ending": cause}:
                self._order(EndTasks(timed_out=cause == "timeout"))
            case {"signal": signal.SIGKILL}:
                self._order(EndTasks(at_once=True))
            case {"signal": number}:
                self._order(said.SignalTasks(number))
            case {} if not message:
                self._steward = None

    def _hear_srun(self) -> None:
        try:
            heard = self._srun.receive(FromCaller)
        except TaskqError:
            heard = None
        match heard:
            case None | Interrupt(signal.SIGTERM):
                self._has_srun = heard is not None
                if self._steward:  # who knows if the whole job is ending, and tasks have a grace
                    self._steward.tell(aborting=True)
                else:
                    self._order(EndTasks(at_once=True))
            case Interrupt():
                self._order(said.SignalTasks(heard.signal))
            case _:
                self._order(heard)

    def _order(self, order: object) -> None:
        for foreman in self._foremen.values():
            _tell(foreman, order)

    def _follow(self, rank: int) -> None:
        foreman = self._foremen[rank]
        try:
            while (heard := foreman.receive(said.FromTasks)) is not None:
                if isinstance(heard, Consumed):
                    self._credit(rank, heard.count)
                    continue
                if isinstance(heard, TasksEnded):
                    self._note(heard)
                _tell(self._srun, heard)
        except TaskqError as error:
            self._statuses.append(1)
            self._order(EndTasks())  # or they would wait for that node's for ever
            _tell(self._srun, said.NodeFailed(self._job.facts.nodes[rank].name, error.message))
        finally:
            foreman.abort()
            self._credit(rank, None)
            self._bell.ring()

    def _credit(self, rank: int, count: int | None) -> None:
        """srun may send more input as the slowest node takes it. None is for one that is done."""
        with self._lock:
            if count is None:
                del self._consumed[rank]
            else:
                self._consumed[rank] += count
            least = min(self._consumed.values(), default=self._credited)
            more, self._credited = least - self._credited, least
        if more:
            _tell(self._srun, Consumed(more))

    def _note(self, ended: TasksEnded) -> None:
        self._statuses.append(ended.status)
        if ended.status and self._step.ends_on_failure:
            self._order(EndTasks())
        elif self._step.straggling:
            self._kill_at = min(self._kill_at, time.monotonic() + self._step.straggling)
            self._bell.ring()


def _tell(stream: Stream, message: object) -> None:
    """That the other end has gone shows where it is read."""
    with suppress(StreamBroken):
        if isinstance(message, bytes):
            stream.write(message)
        else:
            stream.send(message)
