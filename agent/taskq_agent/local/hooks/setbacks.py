"""Who is kept off this node after a hook has failed, and for how long. It has no clock of its own.

Everyone is, for a pause that doubles. A prolog may fail only for one job or one user, so those
stay away for longer, and others get the turn that shows the node to be well.
"""

from collections import Counter
from typing import NamedTuple

from taskq_protocol.messages.nodes import Bar
from taskq_protocol.values.units import format_duration

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 30.0, 300.0
_FIRST_LEAD_SECONDS, _LONGEST_LEAD_SECONDS = 5.0, 900.0
_MOST_JOBS = 64  # each is in every report of the node


class _Term(NamedTuple):
    why: str
    until: float = 0.0
    seconds: float = 0.0

    def worded(self, what: str) -> str:
        return f"{self.why}; {what} for {format_duration(max(1, round(self.seconds)))}"


class Setbacks:
    def __init__(self) -> None:
        self._node: _Term | None = None
        self._bars: dict[tuple[str, str | None], _Term] = {}  # by user, and job or all of theirs
        # Failures in a row: of each hook, and of the prolog for each user and each job.
        self._of_hooks: Counter[str] = Counter()
        self._of_users: Counter[str] = Counter()
        self._of_jobs: Counter[str] = Counter()

    @property
    def problem(self) -> str | None:
        return self._node.worded("set aside") if self._node else None

    @property
    def bars(self) -> tuple[Bar, ...]:
        return tuple(
            Bar(
                user,
                job,
                term.worded("that job is kept away" if job else f"{user}'s jobs are kept away"),
            )
            for (user, job), term in self._bars.items()
        )

    @property
    def next_change(self) -> float | None:
        return min((it.until for it in (self._node, *self._bars.values()) if it), default=None)

    def note_epilog_failure(self, why: str, now: float) -> None:
        self._set_aside("epilog", why, now)

    def note_prolog_failure(self, user: str, job: str, why: str, now: float) -> None:
        """Those that began together count as one against the node, and against their user."""
        if self._node is None and job not in self._of_jobs:
            self._of_users[user] += 1
        self._of_jobs[job] = self._of_jobs.pop(job, 0) + 1
        if len(self._of_jobs) > _MOST_JOBS:
            del self._of_jobs[next(iter(self._of_jobs))]
        self._bars[user, job] = _Term(why)
        if self._of_users[user] > 1:
            self._bars[user, None] = _Term(why)
        back = self._set_aside("prolog", why, now)
        # All wait anew, or else several such could take turns at keeping the node down.
        self._bars = {
            whom: _Term(term.why, (until := back + self._lead_over(*whom)), until - now)
            for whom, term in self._bars.items()
            if whom[1] is None or whom[1] in self._of_jobs
        }

    def note_success(self, hook: str, user: str, job: str) -> None:
        if self._node is None:  # or else it began before the failure
            del self._of_hooks[hook]
        if hook == "prolog":
            del self._of_users[user], self._of_jobs[job]

    def lapse(self, now: float) -> None:
        if self._node and now >= self._node.until:
            self._node = None
        self._bars = {whom: term for whom, term in self._bars.items() if now < term.until}

    def _set_aside(self, hook: str, why: str, now: float) -> float:
        if self._node is None:
            self._of_hooks[hook] += 1
            pause = _grown(_FIRST_PAUSE_SECONDS, 2, self._of_hooks[hook], _LONGEST_PAUSE_SECONDS)
            self._node = _Term(why, now + pause, pause)
        return self._node.until

    def _lead_over(self, user: str, job: str | None) -> float:
        """For how long after its pause the node is only for others."""
        return _lead(self._of_users[user] - 1) + _lead(self._of_jobs[job] if job else 0)


def _lead(strikes: int) -> float:
    return _grown(_FIRST_LEAD_SECONDS, 4, strikes, _LONGEST_LEAD_SECONDS) if strikes > 0 else 0.0


def _grown(first: float, factor: float, times: int, most: float) -> float:
    return float(min(first * factor ** min(times - 1, 16), most))
