"""Which job submitted which. A submission's parent is one job, which may be a task of an array."""

from collections.abc import Iterable

from taskq_broker.core.changing import Action, take_out
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.selection import without_overlap
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Attempt, Job
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.requests import Changed
from taskq_protocol.values.ids import JobId, parse_id

# A request can outlive the process that sent it, in a socket or among those under way.
_IN_FLIGHT_SECONDS = 60.0
_CHILDREN_A_READ = 1000


def calling_job(cluster: Cluster, caller: Caller, origin: Origin | None) -> JobId | None:
    """Variables that were kept from an attempt that is over name no job."""
    job, attempt = _named_by(cluster, caller, origin) or (None, None)
    return job.id if job and attempt and attempt.maybe_alive else None


def check_may_submit(cluster: Cluster, caller: Caller, origin: Origin | None) -> None:
    job, attempt = _named_by(cluster, caller, origin) or (None, None)
    if job and attempt and attempt.may_not_submit:
        age = cluster.now.wall - (attempt.ended_at or cluster.now.wall)
        if attempt.maybe_alive or abs(age) < _IN_FLIGHT_SECONDS:
            raise Refused(f"job {job.id} was cancelled with --tree, so it can submit no more jobs")


def forbid_submitting(cluster: Cluster, job: Job) -> None:
    for attempt in job.attempts:
        if attempt.maybe_alive and not attempt.may_not_submit:
            with cluster.editing(job):
                attempt.may_not_submit = True


def apply_to_trees(cluster: Cluster, roots: list[JobId], action: Action) -> Steps[Changed]:
    """Between steps, a job that `action` has yet to reach may submit more. So it looks again."""
    known = set(roots)
    found = yield from _descendants(cluster, roots, known)
    ids = list(without_overlap(dict.fromkeys([*roots, *found], True)))
    changed = yield from take_out(cluster, ids, action)
    if changed.count:  # that others of the tree have ended is no news
        changed.notes = []
    while ids := (yield from _descendants(cluster, ids, known)):
        more = yield from take_out(cluster, ids, action)
        changed.ids += more.ids
        changed.count += more.count
    return changed


def _descendants(cluster: Cluster, of: Iterable[JobId], known: set[JobId]) -> Steps[list[JobId]]:
    """Those at any depth that are not yet `known`, to which it adds them."""
    queue = list(of)
    first = len(queue)
    for parent in queue:
        after, more = 0, True
        while more:
            children = cluster.archive.children(parent, after, _CHILDREN_A_READ)
            if more := len(children) == _CHILDREN_A_READ:
                after = children[-1]
            else:
                children += _unsaved_children(cluster, parent)
            queue += (found := [id for id in map(JobId, children) if id not in known])
            known.update(found)
            if cluster.pace.due(1 + len(children) + len(cluster.changes.created)):
                yield
    return queue[first:]


def _unsaved_children(cluster: Cluster, of: JobId) -> list[int]:
    parents = ((each.number, each.template.parent) for each in cluster.changes.created.values())
    return [number for number, parent in parents if parent and of in (parent, parent.whole)]


def _named_by(
    cluster: Cluster, caller: Caller, origin: Origin | None
) -> tuple[Job, Attempt] | None:
    if origin is None:
        return None
    try:
        id = parse_id(origin.job)
    except InvalidInput:
        return None
    submission = cluster.look_up(id.number)
    if submission is None or submission.user != caller.user:
        return None
    job = submission.jobs.get(id.task) or cluster.archive.job(id)
    attempts = (each for each in (job.attempts if job else ()) if each.key == origin.key)
    return (job, attempt) if job and (attempt := next(attempts, None)) else None
