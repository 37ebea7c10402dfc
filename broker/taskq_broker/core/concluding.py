"""What becomes of a job once its attempt is over."""

from msgspec.structs import replace

from taskq_broker.core import blocking, requeueing
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.accounting import itemised_time
from taskq_broker.model.jobs import Attempt, Job, Placement
from taskq_broker.model.pauses import default_pause, pause_after_requeue
from taskq_protocol.messages.attempts import Outcome
from taskq_protocol.messages.jobs import JobState
from taskq_protocol.messages.reasons import EndReason, is_failure

LATE_SUCCESS = "an attempt that was given up for lost had succeeded"


def conclude(
    cluster: Cluster, job: Job, outcome: Outcome, at: float, *, by_hand: bool = False
) -> None:
    attempt = job.attempt
    assert attempt is not None
    if job.cancelled_by:
        outcome = replace(outcome, reason=job.cancellation.reason, message=job.cancellation.message)
    elif attempt.requeued_by:
        outcome = Outcome(EndReason.REQUEUED, f"requeued by {attempt.requeued_by}")
    elif attempt.retired and not attempt.preempted_for:
        outcome = Outcome()
    elif attempt.service_lost and outcome.reason:
        outcome = replace(outcome, reason=EndReason.DEPENDENCY, message=attempt.service_lost)
    elif attempt.preempted_for and _gave_way(attempt, outcome):
        message = f"made room for job {attempt.preempted_for}"
        outcome = replace(outcome, reason=EndReason.PREEMPTED, message=message)
    elif attempt.for_booking and _gave_way(attempt, outcome) and not attempt.script_succeeded:
        outcome = _left_booking(attempt, outcome)
    elif not attempt.script_succeeded:
        outcome = _shutdown_of(attempt) or outcome
    if job.superseded and outcome.reason is None:
        outcome = replace(outcome, message="succeeded, but what it depends on was run again")
    requeued = by_hand or (attempt.preemptible and outcome.reason == EndReason.SHUTDOWN)
    failed = is_failure(outcome.reason) and not (requeued or job.late_success)
    with cluster.editing(job):
        if failed and cluster.spec_of(job).requeue:
            requeued, outcome = requeueing.requeue(job, attempt, outcome)
            failed = not requeued
        retried = failed and has_retries_left(cluster, job)
        attempt.outcome, attempt.ended_at, attempt.failure = outcome, at, None
        attempt.signals = ()
        if retried:
            _begin_pause(cluster, job, outcome, at)
        elif outcome.reason == EndReason.REQUEUED:
            job.requeues += 1
            _pause_until(cluster, job, at + pause_after_requeue(job.attempts))
    if attempt.gpus:
        user, project = cluster.submissions[job.number].user, cluster.spec_of(job).project
        cluster.changes.gpu_time += itemised_time(user, project, attempt, cluster.nodes, at)
        if project:
            cluster.changes.spending |= cluster.scheduler.budgets.spend(project, attempt, at)
    cluster.scheduler.fair_share.note_run(at - attempt.dispatched_at)
    if outcome.reason not in (EndReason.LOST, EndReason.SHUTDOWN):
        cluster.scheduler.run_times.learn(cluster.submissions[job.number], job, attempt)
    if job.superseded:
        wait_again(cluster, job, at)
    elif outcome.reason is None:
        cluster.finish(job, "succeeded", None, None, at)
    elif outcome.reason == EndReason.BACKEND:
        cluster.finish(job, "cancelled", EndReason.BACKEND, outcome.message, at)
    elif failed and not retried:
        cluster.finish(job, "failed", outcome.reason, outcome.message, at)
    else:
        wait_again(cluster, job, at)


def wait_again(cluster: Cluster, job: Job, at: float | None = None) -> None:
    """Returns a job without an attempt to the queue, unless it has lost its reason to run."""
    submission = cluster.submissions[job.number]
    if job.superseded and not job.cancelled_by:
        with cluster.editing(job):
            job.start_afresh()
    if job.cancelled_by:
        cluster.finish(job, "cancelled", job.cancellation.reason, job.cancellation.message, at)
    elif job.late_success:
        cluster.finish(job, "succeeded", None, LATE_SUCCESS, at)
    elif job.revoked:
        cluster.finish(job, "cancelled", EndReason.USER, f"{submission.user} was revoked", at)
    elif not blocking.cancel_if_doomed(cluster, submission, job):
        with cluster.editing(job):
            job.enter("pending")


def foregone_state(cluster: Cluster, job: Job) -> JobState | None:
    """That in which a job is sure to end, if all that it waits for is an epilog."""
    attempt = job.attempt
    if not (attempt and attempt.has_ended_everywhere):
        return None
    if job.cancelled_by or job.superseded or attempt.requeued_by:
        return None
    is_displaced = attempt.preempted_for or attempt.for_booking
    if is_displaced and _gave_way(attempt, Outcome()):
        return None
    if not (failure := first_failure(attempt)):
        return "succeeded"
    may_run_again = has_retries_left(cluster, job) or cluster.spec_of(job).requeue
    may_be_excused = (
        attempt.retired or attempt.services or job.late_success or _shutdown_of(attempt)
    )
    is_final = is_failure(failure.reason) and not (may_run_again or may_be_excused)
    return "failed" if is_final else None


def has_retries_left(cluster: Cluster, job: Job) -> bool:
    return not job.revoked and job.retries_used < cluster.spec_of(job).retries


def first_failure(attempt: Attempt) -> Outcome | None:
    """A placement that fails after its warning is not noted as one, since it stops no other."""
    for each in () if attempt.failure or attempt.script_succeeded else attempt.placements:
        if each.outcome and each.outcome.reason:
            return blame(attempt, each, each.outcome)
    return attempt.failure


def blame(attempt: Attempt, placement: Placement, outcome: Outcome) -> Outcome:
    if len(attempt.placements) == 1:
        return outcome
    rank = attempt.placements.index(placement)
    return replace(outcome, message=f"rank {rank} on {placement.node}: {outcome.message}")


def _begin_pause(cluster: Cluster, job: Job, outcome: Outcome, at: float) -> None:
    pause = cluster.spec_of(job).retry_delay
    if pause is None:
        pause = default_pause(outcome.reason, job.retries_used)
    _pause_until(cluster, job, at + pause)
    job.retries_used += 1
    job.unfit_nodes = {}  # what they lacked may be back by then


def _pause_until(cluster: Cluster, job: Job, end: float) -> None:
    job.retry_at = end if end > cluster.now.wall else None


def _gave_way(attempt: Attempt, outcome: Outcome) -> bool:
    """A placement may fail, for want of one that was stopped, before it is stopped itself."""
    ends = [outcome, *(each.outcome for each in attempt.placements)]
    return any(end and end.reason == EndReason.STOPPED for end in ends)


def _left_booking(attempt: Attempt, outcome: Outcome) -> Outcome:
    if attempt.preemptible:
        message = f"made room for booking {attempt.for_booking}"
        return replace(outcome, reason=EndReason.PREEMPTED, message=message)
    message = f"it started late, and its time ran out at booking {attempt.for_booking}"
    return replace(outcome, reason=EndReason.TIMEOUT, message=message)


def _shutdown_of(attempt: Attempt) -> Outcome | None:
    """The other placements often fail for want of it, while it is still using its grace."""
    for each in attempt.placements:
        if each.outcome and each.outcome.reason == EndReason.SHUTDOWN:
            return blame(attempt, each, each.outcome)
    return None
