"""Answering a survey. It costs by the jobs that were active in its span, not by all the ledger."""

import math
import time
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from taskq_broker.core.changes import stored_jobs
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.selection import existing
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.dependencies import TOO_EARLY, UNLINKED
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_broker.server.queries import JobReader
from taskq_protocol.messages.jobs import ENDED_STATES, JOB_STATES
from taskq_protocol.messages.specs import Dependency, JobSpec
from taskq_protocol.messages.surveys import JobPaths, Survey, Surveyed, SurveyJobs
from taskq_protocol.values.ids import JobId, parse_id
from taskq_protocol.wire import codec

_PAGE_SECONDS = 0.03
_PAGE_BYTES = 1 << 20
_SUBMISSIONS_A_READ = 4000
_STORED_TASKS_A_READ = 200
_LIVE_TASKS_A_READ = 4000
_DEPENDENCIES_NAMED = 1000

# What was found, if anything, and the id after which a next page would begin.
_Progress = Iterator[tuple[Surveyed | None, JobId]]


class Surveyor:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, caller: Caller, request: SurveyJobs
    ) -> None:
        self._cluster, self._ledger, self._request = cluster, ledger, request
        self._reader = JobReader(cluster, ledger, caller)
        self._states = request.states or JOB_STATES
        self._users = {*request.users, *([caller.user] if request.mine else [])}
        self._names = set(request.names)
        self._since = -math.inf if request.since is None else request.since
        self._until = math.inf if request.until is None else request.until

    def page(self) -> Survey:
        page, size = Survey(found=[], now=self._cluster.now.wall), 0
        progress = self._walk(parse_id(self._request.after or "0"))
        deadline = None
        for found, reached in progress:
            deadline = deadline or time.thread_time() + _PAGE_SECONDS  # so that each page gets on
            if found:
                page.found.append(found)
                size += len(codec.pack(found))
            if size > _PAGE_BYTES or time.thread_time() > deadline:
                page.next = str(reached)
                break
        return page

    def _walk(self, after: JobId) -> _Progress:
        first = after.number + (after.task is None)
        named = self._named() if self._request.ids else None
        candidates = ((n, True) for n in sorted(named) if n >= first) if named else ()
        for number, may_match in self._active(first) if named is None else candidates:
            if may_match and self._takes_owner(
                submission := self._reader.submission(JobId(number))
            ):
                resumed = after.task if number == after.number else None
                yield from self._within(submission, named[number] if named else None, resumed)
            yield None, JobId(number)

    def _named(self) -> dict[int, list[int] | None]:
        """The tasks that are asked for, by their array. None is all of it."""
        named: dict[int, set[int | None]] = {}
        for id in existing(self._cluster, self._request.ids):
            named.setdefault(id.number, set()).add(id.task)
        return {
            number: None if None in tasks else sorted(task or 0 for task in tasks)
            for number, tasks in named.items()
        }

    def _active(self, first: int) -> Iterator[tuple[int, bool]]:
        """Each submission's number, and whether it is worth reading whole."""
        wants_ended = not set(self._states).isdisjoint(ENDED_STATES)
        since = self._since - self._cluster.clock.skew if wants_ended else math.inf
        while True:
            start = first
            for number, user, outline in self._ledger.active(
                first, since, self._states, _SUBMISSIONS_A_READ
            ):
                first = number + 1
                if outline is None or (self._users and user not in self._users):
                    yield number, False
                elif self._names and outline.has_one_name:
                    yield number, outline.spec.name in self._names
                else:
                    yield number, True
            if first == start:
                return

    def _takes_owner(self, submission: Submission) -> bool:
        is_wanted = not self._users or submission.user in self._users
        return is_wanted and submission.submitted_at <= self._until

    def _takes(self, submission: Submission, job: Job) -> bool:
        if job.state not in self._states or (job.ended and (job.ended_at or 0) < self._since):
            return False
        return not self._names or submission.name_of(job) in self._names

    def _within(
        self, submission: Submission, tasks: list[int] | None, after: int | None
    ) -> _Progress:
        for jobs in self._reads(submission, tasks, after):
            run: list[Job] = []
            kind: object = None
            for job in jobs:
                if not self._takes(submission, job):
                    continue
                last, kind = kind, _kind_of(submission, job)
                if run and (kind is None or kind != last):
                    yield self._surveyed(submission, run), run[-1].id
                    run = []
                run.append(job)
            yield self._surveyed(submission, run) if run else None, jobs[-1].id

    def _reads(
        self, submission: Submission, tasks: list[int] | None, after: int | None
    ) -> Iterator[list[Job]]:
        start = -1 if after is None else after
        if tasks is not None:
            ids = [JobId(submission.number, task) for task in tasks if task > start]
            yield from [[self._reader.job(submission, id) for id in ids]] if ids else []
        elif not submission.template.is_array:
            yield [self._reader.job(submission, JobId(submission.number))]
        elif submission.jobs:
            indices = sorted(task or 0 for task in submission.jobs)
            for at in range(bisect_right(indices, start), len(indices), _LIVE_TASKS_A_READ):
                yield [submission.jobs[task] for task in indices[at : at + _LIVE_TASKS_A_READ]]
        else:
            number, states = submission.number, self._states
            yield from stored_jobs(self._ledger, number, states, after, _STORED_TASKS_A_READ)

    def _surveyed(self, submission: Submission, run: list[Job]) -> Surveyed:
        job, template = run[0], submission.template
        spec = submission.spec_of(job)
        detailed = len(job.attempts) > 1 or bool(job.attempts and (spec.nodes or job.waiting))
        info = self._reader.views(submission).job(submission, job, with_attempts=detailed)
        unmet = submission.unmet_for(job.task) if job.waiting and submission.blocks(job) else ()
        info.dependencies = [
            Dependency(edge.kind, str(edge.target), edge.alternative)
            for edge in islice(unmet, _DEPENDENCIES_NAMED)
            if edge not in (TOO_EARLY, UNLINKED)
        ]
        info.result = None
        if len(run) > 1:
            info.name = spec.name  # a sweep's has its placeholders
        backlog, kind = self._cluster.scheduler.backlog, _kind_of(submission, job)
        return Surveyed(
            job=info,
            tasks=[each.task or 0 for each in run] if kind else [],
            kind=hash(repr(kind)) if kind else 0,  # a tuple's own is the same for -1 and -2
            limit=template.limit or template.relayed_limit,
            throttled=job.waiting and backlog.is_throttled(submission, job),
            paths=None if info.private else _paths(spec, len(info.command)),
        )


def _kind_of(submission: Submission, job: Job) -> tuple[object, ...] | None:
    """Of a task that has yet to be placed. Those of one kind wait alike, and ask for the same."""
    if job.task is None or job.attempts or job.state != "pending":
        return None
    gpus = job.variation.gpus if job.variation else None
    own_waits = job.task in submission.unmet
    return job.held, job.revision, job.priority, job.time_limit, job.needs, gpus, own_waits


def _paths(spec: JobSpec, words: int) -> JobPaths:
    if not (batch := spec.batch):
        return JobPaths(input=spec.input, own_output=spec.output)
    return JobPaths(
        script_at=words - 1 - batch.arguments if batch.from_file else None,
        script_is_inline=batch.script is not None and not batch.from_file,
        input=batch.input or spec.input,
        output=batch.output,
        error=batch.error,
        own_output=spec.output,
    )
