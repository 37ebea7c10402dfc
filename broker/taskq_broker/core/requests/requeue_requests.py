"""`scontrol requeue`: a batch job starts again under its id, and however it ends now is no failure.

A job that asks for this itself is not stopped until the program that asked has exited.
"""

from collections.abc import Sequence
from functools import partial

from taskq_broker.core import blocking, checks, stopping
from taskq_broker.core.auditing import Audit
from taskq_broker.core.changing import (
    apply_by_submission,
    apply_to_each,
    check_voucher,
    choose,
    require,
    state_of,
)
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.followers import Followers
from taskq_broker.core.lineage import calling_job
from taskq_broker.core.project_moves import ProjectMove, projects_if_known
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.submissions import Submission
from taskq_protocol import limits
from taskq_protocol.messages.batch_requests import StopForRequeue
from taskq_protocol.messages.requests import Changed, Requeue
from taskq_protocol.values.ids import JobId

_PUT_OFF_SECONDS = 30.0


@blocking.in_steps
def on_requeue(cluster: Cluster, caller: Caller, request: Requeue) -> Steps[Changed]:
    asker = calling_job(cluster, caller, request.origin)
    followers, reopened = Followers(cluster, asker=asker), set[int]()

    def requeue(move: ProjectMove, job: Job) -> str | None:
        if excuse := _excuse(cluster, caller, job):
            return excuse
        if attempt := job.attempt:
            _end_attempt(cluster, job, attempt, caller.actor, is_asker=job.id == asker)
        else:
            move.apply(job)
            followers.reopen(job)
            reopened.add(job.number)
        with cluster.editing(job):
            job.held, job.late_success = job.held or request.hold, False
        return None

    def treat(submission: Submission, jobs: Sequence[Job], _: bool) -> Steps[list[str | None]]:
        theirs = yield from projects_if_known(cluster, submission.user)
        move = ProjectMove(cluster, submission, theirs, len(jobs))
        action = audit.of(partial(requeue, move))
        excuses = yield from apply_to_each(cluster, submission, jobs, action)
        move.tidy()
        return excuses

    chosen = yield from choose(cluster, caller, request)
    yield from check_voucher(cluster, caller, chosen)
    audit = Audit(cluster, caller, "requeue").among(chosen)
    changed = require((yield from apply_by_submission(cluster, chosen, treat)))
    yield from followers.follow(reopened)
    return changed


def on_stop_for_requeue(cluster: Cluster, caller: Caller, request: StopForRequeue) -> Changed:
    id = calling_job(cluster, caller, request.origin)
    if id and id in cluster.stops_put_off:
        _stop(cluster, id)
        return Changed([str(id)], 1)
    return Changed([], 0)


def stop_those_overdue(cluster: Cluster) -> None:
    while cluster.stops_put_off:
        id, since = next(iter(cluster.stops_put_off.items()))
        if cluster.now.monotonic < since + _PUT_OFF_SECONDS:
            return
        _stop(cluster, id)


def _excuse(cluster: Cluster, caller: Caller, job: Job) -> str | None:
    submission = cluster.submissions[job.number]
    if is_revoked(cluster, caller):  # since an earlier step
        return "stays as it is, since this key has been revoked"
    if not (batch := submission.spec_of(job).batch):
        return "is not a batch job"
    if not batch.requeueable:
        return "may not be requeued"
    if job.ended:
        hindrance = blocking.obstacle(cluster, submission, job.task)
        hindrance = hindrance or checks.lack_of_room(cluster, submission.user, 1)
        return hindrance and f"cannot run: {hindrance}"
    if job.waiting or job.cancelled_by:
        return state_of(job)
    if job.revoked:
        return "cannot run again, since its owner was revoked"
    if job.requeues >= limits.REQUEUES:
        return f"has been requeued {job.requeues:,} times, which is the limit"
    return None


def _end_attempt(cluster: Cluster, job: Job, attempt: Attempt, by: str, *, is_asker: bool) -> None:
    with cluster.editing(job):
        attempt.stop_put_off = is_asker and not job.stopping
        attempt.requeued_by = attempt.requeued_by or by
    if attempt.stop_put_off:
        cluster.stops_put_off.pop(job.id, None)  # they are kept in order, and may outlive attempts
        cluster.stops_put_off[job.id] = cluster.now.monotonic
    else:
        stopping.stop(cluster, attempt)


def _stop(cluster: Cluster, id: JobId) -> None:
    del cluster.stops_put_off[id]
    submission = cluster.submissions.get(id.number)
    job = submission.jobs[id.task] if submission else None
    if job and (attempt := job.attempt) and attempt.stop_put_off:
        with cluster.editing(job):
            attempt.stop_put_off = False
        stopping.stop(cluster, attempt)
