"""What users do to jobs that exist: cancel, hold, release and reorder."""

from typing import NamedTuple

from taskq_broker.core import blocking, lineage, stopping
from taskq_broker.core.auditing import Audit
from taskq_broker.core.changing import (
    NOTES_SHOWN,
    apply,
    check_voucher,
    choose,
    give_priority,
    require,
    state_of,
    take_out,
)
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import foregone_state
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.messages.features import SHORT_GRACE
from taskq_protocol.messages.jobs import JobState
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.requests import (
    Cancel,
    Changed,
    Hold,
    Release,
    SetPriority,
)
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.units import counted

_ONLY_WAITING = "only a job that waits can be held or released"
# A node takes a quarter of a second, so one that takes this long is not worth waiting for.
_HAND_BACK_SECONDS = 3.0


class Begun(NamedTuple):
    """When a request began that was then cut short."""

    wall: float
    steady: float


@blocking.in_steps
def on_cancel(
    cluster: Cluster, caller: Caller, request: Cancel, begun: Begun | None = None
) -> Steps[Changed]:
    """A repeat also counts the jobs that it cancelled before it was cut short."""
    unhurried: set[str] = set()

    def cancel(job: Job) -> str | None:
        if begun and job.cancelled_by == caller.actor and (job.ended_at or 0) >= begun.wall:
            return None
        if request.states and job.state not in request.states:
            return state_of(job)
        if request.tree:
            lineage.forbid_submitting(cluster, job)
        if job.reason == EndReason.DEPENDENCY:  # or a retry of that job would bring it back
            with cluster.editing(job):
                job.cancelled_by = caller.actor
                job.reason, job.message = job.cancellation.reason, job.cancellation.message
                job.unneeded = False
            return None
        if job.ended:
            return state_of(job)
        if state := foregone_state(cluster, job):
            return _spare(cluster, job, state)
        is_own = cluster.submissions[job.number].user == caller.user
        stopping.cancel(cluster, job, caller.actor, is_own=is_own, kill=request.kill)
        for placement in job.attempt.maybe_alive if request.kill and job.attempt else ():
            if SHORT_GRACE not in (node := cluster.nodes[placement.node]).report.features:
                unhurried.add(node.shown_name)
        return None

    if request.ids and request.user is None:
        chosen = yield from choose(cluster, caller, request)
    else:
        chosen = _all_of_a_user(cluster, caller, request, begun)
    audit = Audit(cluster, caller, "cancel").among(chosen)
    # A job that has ended is as the caller wants it, so that is no reason to refuse.
    if request.tree:
        changed = yield from lineage.apply_to_trees(cluster, chosen, audit.of(cancel))
    else:
        changed = yield from take_out(cluster, chosen, audit.of(cancel))
    changed.notes = changed.notes if request.ids else []
    if unhurried:
        where = ", ".join(sorted(unhurried)[:NOTES_SHOWN])
        changed.notes.append(f"--kill does not reach a relay or an older agent, as on {where}")
    return changed


def _spare(cluster: Cluster, job: Job, state: JobState) -> str:
    """Its result stands. A cancel only ends the wait for an epilog that is out of reach."""
    assert job.attempt is not None
    nodes = [cluster.nodes[each.node] for each in job.attempt.placements if not each.released]
    if all(node.connected for node in nodes):
        return f"has already {state}, and ends with its epilog"
    stopping.abandon(cluster, job, "its epilog is out of reach")
    return state_of(job)


def _all_of_a_user(
    cluster: Cluster, caller: Caller, request: Cancel, begun: Begun | None
) -> list[JobId]:
    user = caller.user if request.user is None else request.user
    if request.ids:
        raise Refused("--user cannot be combined with ids", "give one or the other")
    if user != caller.user and not (caller.admin and request.force):
        hint = "add --force" if caller.admin else "only an administrator can cancel another's"
        raise Refused(f"those jobs belong to {user}", hint)
    numbers = [each.number for each in cluster.submissions.values() if each.user == user]
    if begun:
        numbers = sorted({*numbers, *cluster.archive.active_since(begun.steady, user)})
    return [JobId(number) for number in numbers if request.states]


@blocking.in_steps
def on_hold(cluster: Cluster, caller: Caller, request: Hold) -> Steps[Changed]:
    """A job that was sent ahead is held if its node hands it back.

    Until all those are settled the caller must ask again, so that the count is true, and no job
    starts after the answer.
    """
    lined_up: list[float] = []

    def hold(job: Job) -> str | None:
        is_meant = job.waiting or job.lined_up or (request.even_running and not job.ended)
        if is_meant and not job.held:
            with cluster.editing(job):
                job.held = True
        if job.lined_up:
            lined_up.append(job.attempts[-1].dispatched_at)
            return "is on a node that does not answer"
        return None if job.waiting or (job.held and not job.ended) else state_of(job)

    chosen = yield from choose(cluster, caller, request)
    audit = Audit(cluster, caller, "hold").among(chosen)
    changed = yield from take_out(cluster, chosen, audit.of(hold))
    if any(abs(cluster.now.wall - at) < _HAND_BACK_SECONDS for at in lined_up):
        raise NotReady("some of the jobs are on their way back from a node")
    if lined_up:
        unsettled = counted(len(lined_up), "job")
        changed.notes.append(f"{unsettled} may still start, on a node that does not answer")
    return require(changed, _ONLY_WAITING)


@blocking.in_steps
def on_release(cluster: Cluster, caller: Caller, request: Release) -> Steps[Changed]:
    def release(job: Job) -> str | None:
        if not job.waiting and (job.ended or not job.held):
            return state_of(job)
        with cluster.editing(job):
            job.held = False
        return None

    chosen = yield from choose(cluster, caller, request)
    yield from check_voucher(cluster, caller, chosen)
    audit = Audit(cluster, caller, "release").among(chosen)
    return require((yield from apply(cluster, chosen, audit.of(release))), _ONLY_WAITING)


@blocking.in_steps
def on_set_priority(cluster: Cluster, caller: Caller, request: SetPriority) -> Steps[Changed]:
    def set_priority(job: Job) -> str | None:
        if job.ended:
            return state_of(job)
        give_priority(cluster, job, request.priority, for_all=caller.admin and request.force)
        return None

    chosen = yield from choose(cluster, caller, request)
    audit = Audit(cluster, caller, "priority", even_own=request.force).among(chosen)
    return require((yield from apply(cluster, chosen, audit.of(set_priority))))
