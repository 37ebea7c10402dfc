"""When an attempt has to end. The keeper acts on it, and the agent when the keeper cannot."""

import math
import time
from typing import Any, NamedTuple, Protocol

LAUNCH_SECONDS = 30.0  # for the node to look a user up, or start a process
# For a path of the job's. An NFS server that has restarted opens no file for 90 seconds more.
PATH_SECONDS = 300.0

_KILL_AHEAD_SECONDS = 0.5


class HasTerms(Protocol):
    grace: float
    time_limit: float | None
    stop: bool
    shutdown: bool
    kill_at: float | None
    lease: float | None
    lease_until: float | None


class Terms:
    """The part of a claim that orders change, as the keeper holds it."""

    def __init__(self) -> None:
        self.grace = 0.0
        self.wait = self.stop = self.shutdown = False
        self.time_limit: float | None = None
        self.start_by: float | None = None
        self.kill_at: float | None = None
        self.lease: float | None = None
        self.lease_until: float | None = None

    def amend(self, changes: dict[str, Any]) -> None:
        """An agent that has restarted may know less than we do, so some only go one way."""
        before = vars(self).copy()
        vars(self).update({name: changes[name] for name in before if name in changes})
        if before["stop"]:
            self.shutdown = before["shutdown"]
        if before["kill_at"] is not None:
            self.kill_at = min(before["kill_at"], self.kill_at or math.inf)
        if before["lease_until"] is not None:
            self.lease_until = max(before["lease_until"], self.lease_until or 0.0)


class Deadlines(NamedTuple):
    """On the monotonic clock."""

    end: float  # for SIGTERM
    cause: str
    kill: float  # for SIGKILL, even if the job's own grace is not over


def deadlines(terms: HasTerms, started: float | None) -> Deadlines:
    end, cause, kill = math.inf, "timeout", terms.kill_at or math.inf
    if started is not None and terms.time_limit:
        end = started + terms.time_limit
    if terms.lease is not None and terms.lease_until is not None:
        over = terms.lease_until - time_suspended()
        notice = max(min(terms.grace + _KILL_AHEAD_SECONDS, terms.lease / 4), _KILL_AHEAD_SECONDS)
        kill = min(kill, over - _KILL_AHEAD_SECONDS)
        if over - notice < end:
            end, cause = over - notice, "lease"
    if terms.stop:
        end, cause = 0.0, "shutdown" if terms.shutdown else "stopped"
    return Deadlines(end, cause, kill)


def time_suspended() -> float:
    """Leases are on CLOCK_BOOTTIME, since the broker's time runs on while this machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) - time.monotonic()
