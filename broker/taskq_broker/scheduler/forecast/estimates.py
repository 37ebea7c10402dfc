"""Each job's start and end: from a play of the queue, or beyond that by extrapolation."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from math import inf

from taskq_broker.model.dependencies import Edge
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.forecast.ends import SOON, length, likely_end, run_time
from taskq_broker.scheduler.forecast.extrapolating import Extrapolation
from taskq_broker.scheduler.forecast.play import Play
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.state import Scheduler
from taskq_protocol.values.ids import JobId

_EDGES_FOLLOWED = 16  # of one job: the last, which are mostly the latest
_DEEPEST = 32
_MOST_FOLLOWED = 256  # for one question


class Estimates:
    """Infinite for what waits for a person, an outsider, an absent node or another scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._cluster = scheduler, scheduler.cluster
        self.play = Play(scheduler)
        self.play.run()
        self._of_targets: dict[tuple[JobId, bool], float] = {}
        self._depth = self._followed = 0

    def start(self, submission: Submission, job: Job) -> float:
        if not self._depth:
            self._followed = 0
        if job.attempt:
            is_elsewhere = job.attempt.relayed and job.state == "pending"
            return inf if is_elsewhere else self._cluster.now.wall
        if job.held or (job.attempts and job.attempts[-1].maybe_alive):
            return inf
        return self.play.starts.get(job.id) or self._extrapolated(submission, job)

    def end(self, submission: Submission, job: Job) -> float:
        if job.ended:
            return self._cluster.now.wall
        run, now = run_time(self._scheduler, job), self._cluster.now.wall
        if (attempt := job.attempt) and attempt.started_at:
            return self.play.ends.get(attempt.key) or likely_end(job, attempt, run, now)
        return self.start(submission, job) + length(job, run)

    def end_of_all(self, submission: Submission) -> float:
        last = _last_unfinished(submission)
        end = self.end(submission, last) if last else self._cluster.now.wall
        return max(end, self.play.last_ends.get(submission.number, 0.0))

    @cached_property
    def _beyond(self) -> Extrapolation:
        return Extrapolation(self._scheduler, self.play)

    def _extrapolated(self, submission: Submission, job: Job) -> float:
        entry, demand, now = QueueEntry.of(job), submission.demand_of(job), self._cluster.now
        if not (width := self._beyond.width_allowed(demand)):
            return inf
        queue = self._scheduler.backlog.queues.get(demand)
        if queue and entry in queue:
            place = max(0, queue.bisect_left(entry) - self.play.taken[demand])
            return self._beyond.turn_of(entry, demand, place)
        shared = own = 0.0
        if job.retry_at is not None:
            own = now.wall + self._cluster.pauses.left(job.id, now)
        elif submission.blocks(job):
            shared = self._met(reversed(submission.unmet.get(None, {})))
            if begin := submission.template.begin:
                shared = max(shared, begin.at)
            if job.task is not None:
                own = self._met(reversed(submission.unmet.get(job.task, {})))
        width = min(width, submission.template.limit or width)
        rounds = self._place_in_array(submission, job) // width
        first = max(shared, self._beyond.turn_of(entry, demand))
        return max(own, first + rounds * length(job, run_time(self._scheduler, job)))

    def _place_in_array(self, submission: Submission, job: Job) -> int:
        if job.task is None or (shape := submission.shape) is None:
            return 0
        place = min((job.task - shape.first) // shape.step, shape.count - 1)
        gone = shape.count - submission.tally.pending + self.play.started[submission.number]
        return max(0, place - gone)

    def _met(self, edges: Iterable[Edge]) -> float:
        return max(map(self._edge_met, islice(edges, _EDGES_FOLLOWED)), default=0.0)

    def _edge_met(self, edge: Edge) -> float:
        key = edge.target, not edge.awaits_an_end
        if key not in self._of_targets:
            self._depth += 1
            self._followed += 1
            try:
                self._of_targets[key] = self._reached(*key)
            finally:
                self._depth -= 1
        return self._of_targets[key]

    def _reached(self, target: JobId, by_start: bool) -> float:
        submission = self._cluster.submissions.get(target.number)
        if submission is None:
            return 0.0
        job = submission.jobs.get(target.task) or _last_unfinished(submission)
        if job is None or job.ended:
            return 0.0
        is_far = self._depth > _DEEPEST or self._followed > _MOST_FOLLOWED
        if is_far and submission.blocks(job) and not job.held and job.id not in self.play.starts:
            return self._end_in_a_chain(submission, job)
        if by_start:
            return self.start(submission, job)
        return self.end_of_all(submission) if target.task is None else self.end(submission, job)

    def _end_in_a_chain(self, submission: Submission, job: Job) -> float:
        """So far from any job that could start, its owner's are taken to follow one another."""
        numbers = self._blocked.get(submission.user, [])
        before = bisect_left(numbers, submission.number)
        return self.play.now + (before + 1) * max(SOON, length(job, run_time(self._scheduler, job)))

    @cached_property
    def _blocked(self) -> dict[str, list[int]]:
        by_user: dict[str, list[int]] = {}
        for number, submission in self._cluster.submissions.items():
            if submission.unmet and number not in self.play.started:
                by_user.setdefault(submission.user, []).append(number)
        return {user: sorted(numbers) for user, numbers in by_user.items()}


def _last_unfinished(submission: Submission) -> Job | None:
    return next((job for job in reversed(submission.jobs.values()) if not job.ended), None)
