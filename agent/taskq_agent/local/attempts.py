"""Following one attempt that a keeper has taken, whatever becomes of the keeper."""

import json
import logging
import math
import signal
import socket
import time
from collections.abc import Callable

from taskq_agent import processes
from taskq_agent.account import Account
from taskq_agent.children import Line
from taskq_agent.local import channels
from taskq_agent.local.batch.signalling import Dismissal
from taskq_agent.local.claims import Claim
from taskq_agent.local.orders import Orders
from taskq_agent.local.orphans import Orphans
from taskq_agent.local.records import (
    Detached,
    End,
    Entry,
    Greeting,
    LogTrouble,
    Prepared,
    Start,
    Waiting,
    parse_entry,
)
from taskq_agent.local.signals.stopping import Stopping
from taskq_agent.local.spool import Spool
from taskq_agent.local.terms import PATH_SECONDS, deadlines
from taskq_agent.loop import Loop

log = logging.getLogger(__name__)

# A keeper that is this late in ending a job has been stopped, or lacks the right to kill it.
_KEEPER_LATE_SECONDS = 10.0
# One that is this late in giving up a launch hangs so that its watchdog cannot run, or has none.
_LAUNCH_LATE_SECONDS = 4.0
_OF_A_STOP = ("stop", "shutdown", "kill_at")


class LocalAttempt:
    """Entries come by the keeper's line, or, while there is none, from polling its record."""

    def __init__(
        self,
        claim: Claim,
        spool: Spool,
        changed: Callable[["LocalAttempt"], None],
        *,
        amendable: bool = True,
    ) -> None:
        """One whose claim is not `amendable` is never taken for unstarted, or sent again."""
        self.claim, self.amendable = claim, amendable
        self.orders = Orders(claim, spool if amendable else None)
        self.waiting: str | None = None  # for its container
        self.ready = False
        self.start: Start | None = None
        self.end: End | None = None
        self.orphans: Orphans | None = None
        self.log_problem: str | None = None
        self.detached_until: float | None = None
        self.account: Account | None = None  # if this run of the agent launched it
        self._spool, self._changed = spool, changed
        self._loop: Loop | None = None
        self._may_have_started = not amendable
        self._knows_terms, self._limit_given = True, False
        self._ordered_at = self._began = time.monotonic()
        self._keeper_killed_at, self._signalled = math.inf, False
        self._stopping: Stopping | Dismissal | None = None
        self._cause: str | None = None  # why the agent itself has set about ending it

    def recover(self, loop: Loop, connection: socket.socket | None) -> None:
        """Its keeper may have had orders and renewals that the claim does not show."""
        claim, self._loop = self.claim, loop
        self._knows_terms = claim.channel is None
        if claim.stop:
            claim.kill_at = claim.kill_at or time.monotonic() + claim.grace
            self.orders.unsent |= {name: getattr(claim, name) for name in _OF_A_STOP}
        if not claim.wait:
            self.orders.unsent["wait"] = False
        self._connect(connection)

    def recover_from_earlier_boot(self) -> None:
        """Its pids and its clock mean nothing now, and its record may lack the last writes."""
        now = time.monotonic()
        entries = self._spool.read_record(self.claim.key) or []
        start = next((each for each in entries if isinstance(each, Start)), None)
        end = next((each for each in entries if isinstance(each, End)), None)
        end = end or End(now, message="the machine restarted", log=start.log if start else None)
        end.at, self.claim.cgroup = now, None
        self._finish(end)

    def on_entry(self, entry: Entry | None) -> None:
        if self.end:
            return
        self._may_have_started |= not isinstance(entry, Waiting | Prepared | Greeting)
        if isinstance(entry, End):
            if self._signalled and entry.cause is None:
                entry.cause = self._cause
            self._finish(entry)
        elif isinstance(entry, Start) and not self.start:
            self.start = entry
            self._changed(self)
        elif isinstance(entry, Prepared) and not self.ready:
            self.ready = True
            self._changed(self)
        elif isinstance(entry, Waiting) and not self.start and entry.message != self.waiting:
            self.waiting, self._began = entry.message, time.monotonic()
            self._changed(self)
        elif isinstance(entry, LogTrouble):
            self.log_problem = entry.message
        elif isinstance(entry, Detached):
            self.detached_until = entry.until
        elif isinstance(entry, Greeting) and (theirs := channels.claim_in(entry)):
            self._take_terms(theirs)

    def go(self) -> None:
        if self.claim.wait:
            self._began = time.monotonic()
            self.orders.give(wait=False)

    def stop(self, grace: float | None) -> None:
        now, claim = time.monotonic(), self.claim
        kill_at = now + (claim.grace if grace is None else min(grace, claim.grace))
        if not claim.stop:
            self._ordered_at = now
        if not claim.stop or kill_at < (claim.kill_at or math.inf):
            self.orders.give(stop=True, kill_at=kill_at)

    def shut_down(self) -> None:
        """One that is being stopped already keeps its reason."""
        if not self.claim.stop:
            now = self._ordered_at = time.monotonic()
            self.orders.give(stop=True, shutdown=True, kill_at=now + self.claim.grace)

    def set_time_limit(self, seconds: float) -> None:
        if seconds != self.claim.time_limit or not self._knows_terms:
            self._ordered_at, self._limit_given = time.monotonic(), True
            self.orders.give(time_limit=seconds)

    def open_visit(self, purpose: str) -> socket.socket | None:
        """An attendant's line into it, if its keeper can be given the other end."""
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            order, line = json.dumps({"visit": purpose}).encode(), self.orders.line
            if line and line.send(order, [theirs.fileno()]):
                return ours
        ours.close()
        return None

    def renew_lease(self, until: float) -> None:
        if until > (self.claim.lease_until or 0.0):
            self.orders.give(lease_until=until, lasting=False)

    def check(self) -> None:
        """Called a few times a second until the attempt has ended. Raises OSError to try later."""
        if self.orders.line:  # or an agent that was held up would take its keeper for late
            self.orders.line.drain()
        if self.end:
            return
        if self.orphans:
            self._tend(self.orphans)
            return
        keeper, now = self.claim.keeper, time.monotonic()
        given_up = now - self._keeper_killed_at > processes.STUCK_SECONDS and keeper.stuck
        if given_up or not self.orders.connected:
            alive = keeper.alive and not given_up  # before the record, to miss no last entry
            self._read_record(needed=not alive)
            if self.end:
                return
            if not alive:
                self._lose_keeper()
                return
            if self.claim.channel:
                self._connect(channels.call(self.claim.channel))
        self.orders.deliver()
        if self._knows_terms or self.claim.stop:
            self._stand_in(now)

    def _connect(self, connection: socket.socket | None) -> None:
        if connection and self._loop:
            self.orders.line = Line(
                self._loop, connection, lambda line: self.on_entry(parse_entry(line))
            )
        elif connection:
            connection.close()

    def _take_terms(self, theirs: Claim) -> None:
        claim, self._knows_terms = self.claim, True
        if not self._limit_given:
            claim.time_limit = theirs.time_limit
        claim.wait &= theirs.wait
        claim.stop |= theirs.stop
        claim.shutdown |= theirs.shutdown
        claim.kill_at = min(filter(None, (claim.kill_at, theirs.kill_at)), default=None)
        claim.lease_until = max(filter(None, (claim.lease_until, theirs.lease_until)), default=None)

    def _read_record(self, *, needed: bool) -> None:
        """A dead keeper's record is worth waiting for, until the attempt has to end."""
        try:
            entries = self._spool.record(self.claim.key)
        except OSError:
            if not needed:
                return
            if time.monotonic() < deadlines(self.claim, self.start.at if self.start else None).end:
                raise
            entries = None
        self._may_have_started |= entries is None
        for entry in entries or ():
            self.on_entry(entry)

    def _stand_in(self, now: float) -> None:
        """For a keeper that an order cannot reach, that knows no such order, or that is late."""
        claim = self.claim
        if self.waiting:
            self._began = now
        due = deadlines(claim, self.start.at if self.start else self._began)
        since = due.end if due.cause == "lease" else max(due.end, self._ordered_at)
        if not self.start:
            # Without a line, it may be only the record of its start that is missing.
            launching = self.orders.connected and not claim.wait
            if due.cause == "timeout" and not launching:
                return
            if launching:
                since = min(since, self._began + PATH_SECONDS)
            if now > since:
                claim.keeper.signal(signal.SIGCONT)
            if now > since + _LAUNCH_LATE_SECONDS or (claim.stop and self.orders.undelivered):
                self._kill_keeper("stopped" if claim.stop else "launch")
            return
        if now < since:
            return
        kill_at = min(since + claim.grace, due.kill)
        if now > kill_at + _KEEPER_LATE_SECONDS:
            self._kill_keeper(due.cause)
        elif now >= due.kill and (claim.lease or not self.orders.connected):
            self._end_job(now, due.cause)
        elif self.orders.undelivered:
            self._end_job(kill_at, due.cause)
        claim.keeper.signal(signal.SIGCONT)

    def _end_job(self, kill_at: float, cause: str) -> None:
        if not self.claim.keeper.alive:
            return
        if self.start and self.start.process.alive:
            self._cause, self._signalled = self._cause or cause, True
        if time.monotonic() < kill_at:
            kind = Dismissal if self.claim.facts else Stopping
            self._stopping = self._stopping or kind(self._processes)
            self._stopping.advance(kill_at)
            return
        processes.signal_each(self._processes(), signal.SIGKILL)

    def _processes(self) -> list[processes.Status]:
        keeper = self.claim.keeper
        return processes.descendants([keeper.pid], processes.everything()) if keeper.alive else []

    def _kill_keeper(self, cause: str) -> None:
        self._cause = self._cause or cause
        self.claim.keeper.signal(signal.SIGKILL)
        self._keeper_killed_at = min(self._keeper_killed_at, time.monotonic())

    def _lose_keeper(self) -> None:
        if not self._may_have_started:
            cause = {"launch": "unfit", None: "unstarted"}.get(self._cause, self._cause)
            self._finish(End(time.monotonic(), cause=cause, message=self._why_unknown()))
            return
        log.warning("the keeper of job %s was killed; watching its processes", self.claim.job)
        self.orphans = Orphans(self.claim, self.start.process if self.start else None)
        if self.start and self._cause == "launch":
            self._cause = None
        elif self._keeper_killed_at < math.inf:
            self.orphans.end(0.0)
        self._tend(self.orphans)

    def _tend(self, orphans: Orphans) -> None:
        now, claim = time.monotonic(), self.claim
        due = deadlines(claim, self.start.at if self.start else None)
        since = due.end if due.cause == "lease" else max(due.end, self._ordered_at)
        if now >= since:
            orphans.end(min(since + claim.grace, due.kill) - now)
        elif self.start and claim.time_limit:
            orphans.warn_of(self.start.at + claim.time_limit)
        if not orphans.remain():
            duration = max(0.0, now - self.start.at) if self.start else None
            end = End(now, cause=self._cause, message=self._why_unknown(), duration=duration)
            end.warned = orphans.warned
            if self._cause == "lease" and duration is None:  # it must not pass for unstarted
                end.duration = 0.0
            self._finish(end)
        elif now >= since:
            self._cause = self._cause or due.cause

    def _why_unknown(self) -> str:
        if self._cause == "launch":
            return f"its folder, log, input or program on {self.claim.node} does not answer"
        if not self._may_have_started:
            return "a keeper died before it could start a job"
        return "its keeper was killed, so its exit code is unknown"

    def _finish(self, end: End) -> None:
        self.end, self.orphans = end, None
        if self._loop and self.orders.line:
            self.orders.line.dismiss()
        self._changed(self)
