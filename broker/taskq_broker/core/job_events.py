"""A job's events, found by comparing it before and after an edit, so that none is forgotten."""

from collections.abc import Iterator

from msgspec import Struct

from taskq_broker.model.jobs import Attempt, Job, Requirements
from taskq_protocol.messages import events
from taskq_protocol.messages.jobs import JobState


class JobBefore(Struct, frozen=True, gc=False):
    state: JobState
    reason: str | None
    held: bool
    retry_at: float | None
    cancelled_by: str | None
    priority: tuple[int, int]
    time_limit: float | None
    requirements: Requirements | None
    revision: str
    attempt: Attempt | None
    remote_id: str | None
    preempted_for: str | None
    requeued_by: str | None
    for_booking: int | None

    @classmethod
    def of(cls, job: Job) -> "JobBefore":
        attempt = job.attempt
        return cls(
            job.state,
            job.reason,
            job.held,
            job.retry_at,
            job.cancelled_by,
            (job.tier, job.priority),
            job.time_limit,
            job.needs,
            job.revision,
            attempt,
            attempt.remote_id if attempt else None,
            attempt.preempted_for if attempt else None,
            attempt.requeued_by if attempt else None,
            attempt.for_booking if attempt else None,
        )


def job_events(before: JobBefore, job: Job) -> Iterator[events.Event]:
    if job.held != before.held:
        yield events.JobHeld(job.id) if job.held else events.JobReleased(job.id)
    if changed := _changed_options(before, job):
        yield events.JobUpdated(job.id, changed)
    yield from _attempt_events(before, job)
    if job.state == before.state:
        return
    if job.ended:
        yield events.JobEnded(job.id, job.state, job.reason, job.message)
    elif job.state == "running":
        yield events.JobStarted(job.id, len(job.attempts))
    else:
        yield events.JobRequeued(job.id)


def _changed_options(before: JobBefore, job: Job) -> tuple[str, ...]:
    changed: tuple[str, ...] = ()
    if (job.tier, job.priority) != before.priority:
        changed += ("priority",)
    if job.time_limit != before.time_limit:
        changed += ("time_limit",)
    if job.needs != before.requirements:
        changed += ("requirements",)
    if job.revision != before.revision:
        changed += ("options",)
    if job.reason != before.reason and job.state == before.state:
        changed += ("reason",)
    return changed


def _attempt_events(before: JobBefore, job: Job) -> Iterator[events.Event]:
    earlier, attempt, number = before.attempt, job.attempt, len(job.attempts)
    if attempt is None:
        if earlier and earlier.outcome is None:
            yield events.AttemptWithdrawn(job.id, number + 1)
        elif earlier and earlier.outcome and (earlier.outcome.reason or job.superseded):
            yield events.AttemptAborted(job.id, number, earlier.outcome)
        return
    if attempt is not earlier:
        yield events.JobDispatched(job.id, number, tuple(each.node for each in attempt.placements))
    if attempt.remote_id and attempt.remote_id != before.remote_id:
        yield events.JobRelayed(job.id, attempt.remote_id)
    if attempt.preempted_for and not before.preempted_for:
        yield events.JobPreempted(job.id, attempt.preempted_for)
    if attempt.for_booking and not before.for_booking:
        yield events.JobLeavingBooking(job.id, attempt.for_booking)
    if attempt.requeued_by and not before.requeued_by:
        yield events.JobRequeueing(job.id, attempt.requeued_by)
    if job.cancelled_by and not before.cancelled_by:
        yield events.JobCancelling(job.id, job.cancelled_by, job.waste)
