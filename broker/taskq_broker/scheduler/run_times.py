"""How long jobs will run, as learned from those that have ended."""

import math
from typing import NamedTuple

from msgspec import Struct

from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.submissions import Submission

EVERYONE = ""

_FIRST_GUESS = 3600.0
_MEMORY = 50  # runs: older ones fade
_DEVIATIONS = 7  # a large job waits for the slowest of many small ones, and run times have a tail
_ENOUGH_RUNS = 5  # to judge a job by others that are only somewhat like it
_KINDS_A_USER = 256
_TELLING = 600.0  # seconds: a failure or an overrun that is quicker than this means little


class Runs(Struct, array_like=True):
    """The moving mean and variance of some run times."""

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0
    time_limit: float | None = None  # of the last whole run: 0 if it had none, None if none was

    def add(self, seconds: float) -> None:
        self.count += 1
        weight, error = 1 / min(self.count, _MEMORY), seconds - self.mean
        self.mean += weight * error
        self.variance = (1 - weight) * (self.variance + weight * error**2)

    def vouch_for(self, job: Job) -> bool:
        """A trial run says nothing of the real one, to which its owner has given more time."""
        return self.time_limit is not None and (job.stated_limit or 0) <= self.time_limit


class Kind(NamedTuple):
    """Of one user's jobs. None is any; without a name, only the first run of each name counts."""

    name: str | None
    gpus: int | None


History = dict[Kind, Runs]  # the least recently used first


class RunTime(NamedTuple):
    expected: float
    longest: float  # within reason; infinite if neither its owner's past nor a limit tells
    learned: bool = False  # from its owner's own jobs, both figures

    def left_after(self, age: float) -> float:
        """A job tends to go on for as long again as it has run, so far as its like ever do."""
        left = max(self.expected - age, age)
        return min(left, self.longest - age) if age < self.longest else left

    def is_belied_by(self, age: float) -> bool:
        return age > 2 * self.longest + _TELLING


class RunTimes:
    def __init__(self, histories: dict[str, History]) -> None:
        self.misled_at: dict[str, float] = {}  # when each user's job last ran far beyond reason
        self._histories = histories
        self._unsaved: set[str] = set()

    def of(self, submission: Submission, job: Job) -> RunTime:
        limit = (job.stated_limit or math.inf) + (submission.spec_of(job).grace or 0)
        kinds = _kinds(submission, job)
        # A service lasts as long as it is given users, whatever it did before.
        if not submission.spec.service and (runs := self._closest(submission.user, kinds)):
            if not runs.vouch_for(job):
                return RunTime(min(runs.mean, limit), limit)
            longest = runs.mean + _DEVIATIONS * math.sqrt(runs.variance)
            return RunTime(min(runs.mean, limit), min(longest, limit), learned=True)
        if job.stated_limit:
            return RunTime(limit, limit)
        similar = self._among(submission.user, kinds) + self._among(EVERYONE, kinds)
        return RunTime(similar[0].mean if similar else _FIRST_GUESS, math.inf)

    def knows(self, submission: Submission) -> bool:
        return Kind(submission.spec.name, None) in self._histories.get(submission.user, ())

    def names(self, user: str) -> set[str]:
        """The user's jobs of any other names are predicted alike."""
        return {kind.name for kind in self._histories.get(user, ()) if kind.name is not None}

    def learn(self, submission: Submission, job: Job, attempt: Attempt) -> None:
        """A run that was cut short tells only that such a job can take at least so long."""
        if attempt.started_at is None or attempt.ended_at is None or submission.spec.service:
            return
        user, kinds, seconds = submission.user, _kinds(submission, job), _length(attempt)
        # After a longer attempt, it may only have resumed from a checkpoint.
        is_whole = attempt.succeeded and seconds >= max(map(_length, job.attempts))
        runs = self._closest(user, kinds)
        if not is_whole and seconds < (runs.mean if runs else _TELLING):
            return
        if self.of(submission, job).is_belied_by(seconds):
            self.misled_at[user] = attempt.ended_at
        is_first = not self.knows(submission)
        told = self._use(user, kinds if is_first else kinds[:2])
        for each in told + (self._use(EVERYONE, kinds[2:]) if is_first else []):
            each.add(seconds)
            if is_whole:
                each.time_limit = job.stated_limit or 0

    def take_unsaved(self) -> dict[str, History]:
        users, self._unsaved = self._unsaved, set()
        return {user: self._histories[user] for user in users}

    def _closest(self, user: str, kinds: list[Kind]) -> Runs | None:
        if exact := self._histories.get(user, {}).get(kinds[0]):
            return exact
        return next((it for it in self._among(user, kinds) if it.count >= _ENOUGH_RUNS), None)

    def _among(self, user: str, kinds: list[Kind]) -> list[Runs]:
        history = self._histories.get(user, {})
        return [history[kind] for kind in kinds if kind in history]

    def _use(self, user: str, kinds: list[Kind]) -> list[Runs]:
        history = self._histories.setdefault(user, {})
        for kind in kinds:
            history[kind] = history.pop(kind, Runs())
        while len(history) > _KINDS_A_USER:
            del history[next(iter(history))]
        self._unsaved.add(user)
        return [history[kind] for kind in kinds]


def _length(attempt: Attempt) -> float:
    if attempt.started_at is None or attempt.ended_at is None:
        return 0.0
    return max(0.0, attempt.ended_at - attempt.started_at)


def _kinds(submission: Submission, job: Job) -> list[Kind]:
    """The closest first."""
    spec = submission.spec_of(job)
    name = spec.name
    gpus = submission.requirements_of(job).gpus * (spec.nodes or 1)
    return [Kind(name, gpus), Kind(name, None), Kind(None, gpus), Kind(None, None)]
