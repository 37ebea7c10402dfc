"""A step's foreman on one node: the parent and subreaper of its tasks there.

It leaves nothing of theirs behind, whatever becomes of srun or of the lead.
"""

import math
import os
import signal
import termios
import time
from contextlib import suppress

from taskq_agent import processes
from taskq_agent.local.batch.plumbing import Pipes
from taskq_agent.local.batch.remarks import cancellation
from taskq_agent.local.batch.signalling import Dismissal, signal_all
from taskq_agent.local.batch.tasks import Site, Tasks
from taskq_agent.local.json_line import JsonLine
from taskq_agent.local.waiting import Signals, readable
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.spawning import adopt_orphans
from taskq_protocol.messages.steps import Aborted, EndTasks, SignalTasks, StartTasks, TasksEnded
from taskq_protocol.messages.visits import EndOfInput, Window
from taskq_protocol.wire.streams import Stream

Order = EndTasks | SignalTasks | EndOfInput | Window

_KILL_AGAIN_SECONDS = 0.05


class Foreman:
    def __init__(self, site: Site, steward: JsonLine, lead: Stream, order: StartTasks) -> None:
        self._steward: JsonLine | None = steward
        self._lead: Stream | None = lead
        self._order, self._tasks = order, Tasks(site, order)
        self._pipes = Pipes(lead, self._tasks, order.step.plumbing, order.step.cwd)
        self._signals = Signals(signal.SIGCHLD)
        self._running: dict[int, int] = {}  # tasks, by pid
        self._kill_at = math.inf
        self._dismissal: Dismissal | None = None

    def run(self) -> None:
        adopt_orphans()
        os.umask(self._order.step.umask)
        try:
            self._start_tasks()
        except BaseException:
            signal_all(processes.beneath, signal.SIGKILL)
            raise
        self._pipes.start()
        while self._reap():
            if not self._running and self._kill_at == math.inf:  # as in Slurm, nothing lives on
                self._kill_at = 0.0
            self._listen(self._advance())
        self._pipes.finish()
        while self._lead:  # until it has read all: a reset would drop what is still on its way
            self._listen(math.inf)
        self._pipes.join()

    def _start_tasks(self) -> None:
        """Every file is opened first, or a later task would empty one that they share."""
        streams = {task: self._pipes.open_for(task) for task in self._tasks.ids}
        for task, its in streams.items():
            self._running[self._tasks.start(task, its)] = task
            for descriptor in set(its):
                os.close(descriptor)

    def _advance(self) -> float:
        """Returns when to do so again."""
        if (now := time.monotonic()) >= self._kill_at:
            signal_all(processes.beneath, signal.SIGKILL)
            return now + _KILL_AGAIN_SECONDS
        if self._dismissal:
            return min(self._dismissal.advance(self._kill_at), self._kill_at)
        return self._kill_at

    def _listen(self, until: float) -> None:
        ready = readable([self._signals, self._steward, self._lead], until)
        self._signals.take()
        if self._steward and self._steward.fileno() in ready:
            if "ending" in (message := self._steward.hear()):
                self._end(EndTasks(timed_out=message["ending"] == "timeout"))
            self._steward = self._steward if message else None
        if self._lead and self._lead.fileno() in ready:
            try:
                self._obey(self._lead.receive(Order))
            except TaskqError:
                self._obey(None)

    def _obey(self, order: Order | bytes | None) -> None:
        match order:
            case bytes():
                self._pipes.feed(order)
            case EndOfInput():
                self._pipes.feed(None)
            case Window() if self._pipes.terminal is not None:
                with suppress(termios.error):
                    termios.tcsetwinsize(self._pipes.terminal, (order.rows, order.columns))
            case SignalTasks():
                signal_all(processes.beneath, order.signal)
            case EndTasks():
                self._end(order)
            case None:
                self._lead = None
                self._end(EndTasks())

    def _end(self, order: EndTasks) -> None:
        job, is_first = self._tasks.job, self._kill_at == math.inf
        self._kill_at = min(self._kill_at, 0.0 if order.at_once else time.monotonic() + job.grace)
        if not (is_first and self._running):
            return
        self._pipes.post(Aborted())
        if not self._tasks.place:
            what = f"STEP {job.facts.number}.{self._order.number}"
            self._pipes.post(cancellation(what, job, timed_out=order.timed_out))
        if not order.at_once:
            self._dismissal = Dismissal(processes.beneath)
            self._dismissal.advance(self._kill_at)
            if self._pipes.terminal is not None:  # a shell ignores SIGTERM
                signal_all(processes.beneath, signal.SIGHUP)

    def _reap(self) -> bool:
        """Returns whether any process is left."""
        ended: dict[int, list[int]] = {}
        reaped = processes.reap()
        for pid, status in reaped.statuses.items():
            if (task := self._running.pop(pid, None)) is not None:
                ended.setdefault(status, []).append(task)
        for status, tasks in ended.items():
            code, node = os.waitstatus_to_exitcode(status), self._tasks.job.node.name
            self._pipes.post(TasksEnded(node, sorted(tasks), code, os.WCOREDUMP(status)), tasks)
        return reaped.has_more
