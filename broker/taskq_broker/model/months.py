"""Calendar months in the broker's time zone, by which budgets go."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from taskq_broker.model.jobs import Attempt

_LATEST = 2.5e11  # a played queue of long jobs can outlast the calendar


class Month(NamedTuple):
    number: int  # as in 203001
    start: float
    end: float

    @classmethod
    def at(cls, moment: float) -> "Month":
        local = datetime.fromtimestamp(min(moment, _LATEST))
        year, month = local.year, local.month
        start, end = datetime(year, month, 1), datetime(year + month // 12, month % 12 + 1, 1)
        return cls(100 * year + month, start.timestamp(), end.timestamp())

    def time_of(self, attempt: Attempt, until: float) -> float:
        """The GPU-seconds of an attempt that fall into it."""
        if attempt.started_at is None:
            return 0.0
        span = min(until - attempt.downtime, self.end) - max(attempt.started_at, self.start)
        return attempt.gpus * max(0.0, span)


def monthly_time(attempt: Attempt, until: float) -> Iterator[tuple[int, float]]:
    """Its GPU-seconds in each month."""
    moment = attempt.started_at
    while moment is not None and moment < until:
        month = Month.at(moment)
        yield month.number, month.time_of(attempt, until)
        moment = max(month.end, moment + 1)
