"""Submissions, jobs and events as rows of the ledger, and back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission, Template
from taskq_broker.model.tally import Tally
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.messages.events import Event, JobEvent
from taskq_protocol.wire.codec import pack, unpack

NO_TASK = -1


def task_column(task: int | None) -> int:
    return NO_TASK if task is None else task


def progress_row(each: Submission, stamp: SteadyClock) -> tuple[object, ...]:
    # An array's latest end may be from a clock that has been put back since.
    skew = stamp.skew + max(0.0, (each.ended_at or 0.0) - stamp.wall)
    return each.live, each.started_at, each.ended_at, *astuple(each.tally), skew, each.number


def submission_row(each: Submission, stamp: SteadyClock) -> tuple[object, ...]:
    fixed = each.user, each.submitted_at, each.environment, pack(each.template)
    return *progress_row(each, stamp), *fixed


def lineage_rows(submissions: Iterable[Submission]) -> list[tuple[int, int, int]]:
    parents = ((each.number, each.template.parent) for each in submissions)
    return [(n, it.number, task_column(it.task)) for n, it in parents if it]


def job_rows(jobs: Iterable[Job]) -> Iterator[tuple[object, ...]]:
    """A record leaves out the id, so the tasks of a new array share one."""
    last, record = None, b""
    for job in jobs:
        if (bare := replace(job, number=0, task=None)) != last:
            last, record = bare, pack(bare)
        yield job.number, task_column(job.task), job.state, record


def event_row(at: float, event: Event, stamp: SteadyClock) -> tuple[object, ...]:
    return stamp.skew, at, event.job.number if isinstance(event, JobEvent) else None, pack(event)


def job_from(number: int, task: int, record: bytes) -> Job:
    job = unpack(record, Job)
    job.number, job.task = number, None if task == NO_TASK else task
    return job


def submission_from(row: Sequence[Any]) -> Submission:
    number, user, template, environment, submitted_at, started_at, ended_at, *tally = row
    return Submission(
        number,
        user,
        unpack(template, Template),
        environment,
        submitted_at,
        started_at,
        ended_at,
        Tally(*tally),
    )
