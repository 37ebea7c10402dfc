"""The span of time that sacct reports on, and the states that jobs must have had in it."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from taskq_cli.slurm.errors import Failure, command_name
from taskq_cli.slurm.getopt import Given
from taskq_cli.slurm.records import Record
from taskq_cli.slurm.reporting import all_listed
from taskq_cli.slurm.states import state_named
from taskq_cli.slurm.wording import moment
from taskq_protocol.slurm.moments import read_moment


class Window(NamedTuple):
    start: float
    end: float  # infinite for now, since the broker's clock may be ahead of this one
    states: frozenset[str]
    takes_any_pending: bool  # even one that is held, or waits for a time or another job

    def holds(self, record: Record, state: str) -> bool:
        eligible, started = _seconds(record.eligible_at), _seconds(record.started_at)
        ended = _seconds(record.job.ended_at)
        if self.takes_any_pending:
            eligible = _seconds(record.job.submitted_at)
        elif record.job.state == "pending" and record.job.begin_at:
            return False
        if not self.states:
            return self._overlaps(eligible, ended)
        return (
            ("PENDING" in self.states and self._overlaps(eligible, min(started, ended)))
            or ("RUNNING" in self.states and self._overlaps(started, ended))
            or (record.job.ended and state in self.states and self._overlaps(ended, ended))
        )

    def _overlaps(self, first: float, last: float) -> bool:
        return first < math.inf and math.floor(first) <= self.end and last >= self.start


def _seconds(at: datetime | None) -> float:
    return at.timestamp() if at else math.inf


def read_window(given: Given, *, has_jobs: bool) -> Window:
    """With Slurm's defaults, which depend on whether jobs and states are named."""
    clock, states = datetime.now(), _states(given)
    now = _read("now", clock)
    first, last = given.get("starttime"), given.get("endtime")
    if first is not None:
        start = _read(first, clock)
    elif has_jobs:
        start = 0.0
    else:
        start = now if states else _read("today", clock)
    usual_end = start if states and first is not None else now
    end = usual_end if last is None else _read(last, clock)
    if start > end:
        shown = [moment(datetime.fromtimestamp(each, UTC)) for each in (start, end)]
        raise Failure("Start time ({}) requested is after end time ({}).".format(*shown))
    return Window(start, math.inf if end == now else end, states, takes_any_pending=has_jobs)


def _read(text: str, now: datetime) -> float:
    try:
        return read_moment(text, now, past=True).timestamp()
    except (ValueError, OverflowError):
        raise Failure(f"Invalid time specification (pos=0): {text}", bare=True) from None


def _states(given: Given) -> frozenset[str]:
    states = set()
    for each in all_listed(given, "state"):
        if not (state := state_named(each)):
            message = f"{command_name()}: fatal: unrecognized job state value '{each}'"
            raise Failure(message, bare=True)
        states.add(state)
    return frozenset(states)
