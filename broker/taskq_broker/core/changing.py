"""What the commands that change jobs share: whose they may touch, and how they answer."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from taskq_broker.core import adopting, blocking
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.selection import select, without_overlap
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_protocol.errors import Refused
from taskq_protocol.messages.requests import Changed, JobChange
from taskq_protocol.messages.specs import DEFAULT_PRIORITY
from taskq_protocol.values.ids import JobId

NOTES_SHOWN = 10

# Changes a job and returns None, or says why not, reading on from "job 12 ".
Action = Callable[[Job], str | None]
# The same for some jobs of a submission, and whether it was named whole.
Treatment = Callable[[Submission, Sequence[Job], bool], Steps[list[str | None]]]


def choose(cluster: Cluster, caller: Caller, request: JobChange) -> Steps[list[JobId]]:
    """The jobs named, all of which the caller may change. A range skips other users' jobs."""
    chosen, refusal = [], None
    owners: dict[int, str | None] = {}
    for id, named in without_overlap((yield from select(cluster, request.ids))).items():
        if id.number not in owners:
            submission = cluster.look_up(id.number)
            owners[id.number] = submission.user if submission else None
        if (owner := owners[id.number]) == caller.user or (caller.admin and request.force):
            chosen.append(id)
        elif owner:
            refusal = _not_yours(id.number, owner, caller)
            if named:
                raise refusal
        if cluster.pace.due():
            yield
    if refusal and not chosen:
        raise refusal
    return chosen


def check_voucher(cluster: Cluster, caller: Caller, chosen: list[JobId]) -> Steps[None]:
    """A node's word must not set off a privileged job that is free to run beside the broker."""
    if not caller.vouched_by or not is_guarded(cluster, caller.user):
        return
    for number, id in {id.number: id for id in reversed(chosen)}.items():
        if cluster.pace.due():
            yield
        if (submission := cluster.look_up(number)) and submission.template.vouched_by is None:
            raise Refused(
                f"job {id} could run on the broker's machine as {caller.user}, "
                "so no other node can start or change it",
                "give this command there",
            )


def is_guarded(cluster: Cluster, user: str) -> bool:
    """Whether the user's jobs could harm the broker."""
    nodes = cluster.nodes.values()
    return cluster.is_privileged(user) and any(node.report.beside_broker for node in nodes)


def is_beyond_voucher(cluster: Cluster, caller: Caller, submission: Submission) -> bool:
    """Whether a node speaks for a privileged user, of a job whose secrets it has never had."""
    is_foreign = caller.vouched_by not in (None, submission.template.vouched_by)
    return is_foreign and cluster.is_privileged(submission.user)


def submitted_elsewhere(submission: Submission) -> Refused:
    voucher = submission.template.vouched_by
    return Refused(
        f"job {submission.number} was submitted {f'on {voucher}' if voucher else 'elsewhere'}, "
        f"and {submission.user} is privileged",
        "give this command there",
    )


def _not_yours(number: int, owner: str, caller: Caller) -> Refused:
    hint = "add --force" if caller.admin else "only its owner or an administrator can change it"
    return Refused(f"job {number} belongs to {owner}", hint)


def apply(
    cluster: Cluster, chosen: list[JobId], action: Action, *, last_first: bool = False
) -> Steps[Changed]:
    def treat(submission: Submission, jobs: Sequence[Job], _: bool) -> Steps[list[str | None]]:
        return apply_to_each(cluster, submission, jobs, action)

    order = sorted(chosen, reverse=last_first)
    return apply_by_submission(cluster, chosen, treat, order, last_first=last_first)


def take_out(cluster: Cluster, chosen: list[JobId], action: Action) -> Steps[Changed]:
    """For an action that keeps jobs from starting. Between its steps only other jobs start.

    It begins with the last, so that most followers are reached before what they follow.
    """
    with cluster.scheduler.passing_over(chosen):
        return (yield from apply(cluster, chosen, action, last_first=True))


def apply_by_submission(
    cluster: Cluster,
    chosen: list[JobId],
    treat: Treatment,
    order: list[JobId] | None = None,
    *,
    last_first: bool = False,
) -> Steps[Changed]:
    """In `order`, the tasks of an array stand together."""
    excuses: dict[JobId, list[str | None]] = {}
    for number, group in groupby(order or sorted(chosen), lambda id: id.number):
        if not (submission := (yield from adopting.load(cluster, number))):
            continue
        ids = list(group)
        if whole := ids[0].task is None:
            jobs = list(submission.jobs.values())[:: -1 if last_first else 1]
        else:
            jobs = [submission.jobs[id.task] for id in ids]
        with cluster.keeping(submission):
            yield from blocking.consequences(cluster)  # of what was done to those before it
            said = yield from treat(submission, jobs, whole)
        excuses.update(zip(ids, [said] if whole else ([each] for each in said), strict=True))

    changed, passed_over = Changed([], 0), []
    for id in (id for id in chosen if id in excuses):
        if count := excuses[id].count(None):
            changed.ids.append(str(id))
            changed.count += count
        elif len(set(excuses[id])) == 1:
            passed_over.append(f"job {id} {excuses[id][0]}")
        else:
            passed_over.append(f"no task of job {id} is in a state for that")
        if cluster.pace.due():
            yield
    changed.notes = passed_over[:NOTES_SHOWN]
    if len(passed_over) > NOTES_SHOWN:
        changed.notes.append(f"{len(passed_over) - NOTES_SHOWN:,} more were passed over")
    return changed


def apply_to_each(
    cluster: Cluster, submission: Submission, jobs: Iterable[Job], action: Action
) -> Steps[list[str | None]]:
    excuses, paused = [], False
    for job in jobs:
        excuses.append(action(job))
        if cluster.pace.due():
            paused = True
            yield
    if paused:  # a cascade may have passed over jobs that were reopened after it
        yield from blocking.cancel_doomed(cluster, submission)
    return excuses


def give_priority(cluster: Cluster, job: Job, priority: int, *, for_all: bool) -> None:
    """An administrator's counts `for_all`. The owner may give up such a place, but not take one."""
    with cluster.editing(job):
        job.priority = priority
        job.tier = priority if for_all else max(job.tier, min(priority, DEFAULT_PRIORITY))
    if cluster.scheduler.policy.has_guarantees:  # which go by the order too
        cluster.scheduler.reconsider()


def require(changed: Changed, hint: str | None = None) -> Changed:
    if not changed.count:
        raise Refused(changed.notes[0] if changed.notes else "no job was named", hint)
    return changed


def state_of(job: Job) -> str:
    if job.ended:
        return "was already cancelled" if job.state == "cancelled" else f"has already {job.state}"
    if job.cancelled_by:
        return "is still being stopped"
    if job.state == "pending" and job.attempt and job.attempt.relayed:
        return "is already with another scheduler"
    return "is pending" if job.waiting else "is running"
