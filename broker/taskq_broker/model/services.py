"""Services, and the jobs that their end waits for."""

from collections.abc import Iterable, Mapping

from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.submissions import Submission
from taskq_protocol.values.ids import JobId


class Services:
    """An index, by number. `core/services.py` brings it up to date before each pass."""

    def __init__(self, submissions: Mapping[int, Submission], linger: float) -> None:
        self.linger = linger  # how long one outlives its last user
        self._submissions = submissions
        self.changed: dict[int, Submission] = {}  # since then
        self.unfinished: dict[int, Job] = {}
        self.users: dict[int, set[int]] = {}  # the unfinished ones, of each service that has any
        self.in_use: dict[JobId, Job] = {}  # the users that have an attempt
        self.idle_since: dict[int, float] = {}  # on the monotonic clock, as is the next
        self.failed_at: dict[JobId, float] = {}  # users whose service may yet prove to be the cause
        self.words: dict[str, str] = {}  # why an attempt is not ready, by its key
        self.next_look = float("inf")  # for a deadlock
        self.next_survey = 0.0  # of all that the jobs which keep services demand

    def note(self, submission: Submission, job: Job, *, matters: bool) -> None:
        """Of a service or a job that keeps one. Few changes to an array's tasks matter."""
        if matters or submission.spec.service:
            self.changed[submission.number] = submission
        if submission.needs and job.attempt:
            self.in_use[job.id] = job
        else:
            self.in_use.pop(job.id, None)

    def job(self, number: int) -> Job | None:
        """A service that has not ended."""
        submission = self._submissions.get(number)
        job = submission.jobs.get(None) if submission and submission.spec.service else None
        return job if job and not job.ended else None

    def under_way(self, number: int) -> Attempt | None:
        """Unless it is on its way out."""
        job = self.job(number)
        return job.attempt if job and not job.stopping else None

    def serving(self, number: int) -> Attempt | None:
        attempt = self.under_way(number)
        first = attempt.placements[0] if attempt and attempt.endpoint else None
        is_up = first and not (first.released or first.outcome)
        return attempt if is_up else None

    def is_loading(self, number: int) -> bool:
        attempt = self.under_way(number)
        return attempt is not None and attempt.endpoint is None

    def confinement(self, needs: Iterable[int]) -> tuple[str, ...]:
        """The nodes of those that listen only on loopback."""
        attempts = filter(None, map(self.serving, needs))
        local = (each for each in attempts if each.endpoint and each.endpoint.is_local)
        return tuple(sorted({each.placements[0].node for each in local}))

    def with_theirs(self, needs: Iterable[int]) -> frozenset[int]:
        """These services, and those that they need in turn."""
        found = list(dict.fromkeys(needs))
        for number in found:
            if submission := self._submissions.get(number):
                found += [each for each in submission.needs if each not in found]
        return frozenset(found)
