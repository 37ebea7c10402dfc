"""`taskq retry`."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

from taskq_broker.core import blocking, checks, lineage, membership, stopping
from taskq_broker.core.auditing import Audit
from taskq_broker.core.changing import (
    NOTES_SHOWN,
    apply_by_submission,
    apply_to_each,
    check_voucher,
    choose,
    is_guarded,
    require,
    state_of,
)
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.followers import Followers, own_obstacle
from taskq_broker.core.project_moves import note_on_move
from taskq_broker.core.revising import Reviser, check_rights
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.core.steps import Steps
from taskq_broker.core.time_limits import TooLong
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job, Placement, Requirements
from taskq_broker.model.submissions import Submission
from taskq_protocol.errors import InvalidInput, NotReady, Refused
from taskq_protocol.messages.amendments import validated
from taskq_protocol.messages.bounds import check_gpus
from taskq_protocol.messages.relays import shown_name
from taskq_protocol.messages.requests import Changed, Retry
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire.sessions import SILENCE_SECONDS

_OWN_FIELDS = (*Requirements.__struct_fields__, "time_limit")
_WHAT_IT_TAKES = (
    "retry takes a job that failed or was cancelled, once what it depends on is retried"
)


@blocking.in_steps
def on_retry(cluster: Cluster, caller: Caller, request: Retry) -> Steps[Changed]:
    awaited = (node.tenants and not node.connected for node in cluster.nodes.values())
    if request.force and cluster.is_young and any(awaited):
        raise NotReady("the broker has only just started, and its nodes are on their way")
    check_gpus(request.gpus)
    retry = _Retry(cluster, caller, request)
    chosen = sorted((yield from choose(cluster, caller, request)), key=lambda id: id.number)
    yield from check_voucher(cluster, caller, chosen)
    retry.audit.among(chosen)
    order = yield from retry.checked_and_in_order(chosen)
    changed = yield from apply_by_submission(cluster, chosen, retry.treat, order)
    require(changed, retry.hint)
    changed.notes += [*retry.warnings, *retry.moves.values()][:NOTES_SHOWN]
    changed.notes += yield from retry.followers.follow({id.number for id in chosen})
    return changed


class _Retry:
    def __init__(self, cluster: Cluster, caller: Caller, request: Retry) -> None:
        self._cluster, self._caller, self._request = cluster, caller, request
        own = {name: it for name in _OWN_FIELDS if (it := getattr(request, name)) is not None}
        self._changes = validated(({"env": request.variables} if request.variables else {}) | own)
        self._named = set(request.ids)
        self._projects: dict[str, list[str]] = {}  # by owner
        self._obstacles: dict[int, str | None] = {}
        self.warnings: list[str] = []
        self.moves: dict[int, str] = {}  # to another project, by submission
        self.hint: str | None = _WHAT_IT_TAKES
        asker = lineage.calling_job(cluster, caller, request.origin)
        self.audit = Audit(cluster, caller, "retry", even_own=request.force)
        self.followers = Followers(
            cluster, self._may_rerun, downstream=request.downstream, asker=asker, audit=self.audit
        )

    def checked_and_in_order(self, chosen: list[JobId]) -> Steps[list[JobId]]:
        """A job cannot wait again until those that it depends on do."""
        numbers, above = dict.fromkeys(id.number for id in chosen), dict[int, set[int]]()
        for number in numbers:
            submission = self._cluster.look_up(number)
            edges = submission.template.edges if submission else ()
            if submission:
                check_rights(self._cluster, self._caller, submission, self._changes)
                if (owner := submission.user) not in self._projects:
                    self._projects[owner] = yield from membership.projects_of(self._cluster, owner)
            above[number] = {edge.target.number for edge in edges} & numbers.keys()
            if self._cluster.pace.due(1 + len(edges)):
                yield
        if all(max(targets, default=0) < number for number, targets in above.items()):
            return sorted(chosen)
        ranks = {
            number: rank for rank, number in enumerate(TopologicalSorter(above).static_order())
        }
        return sorted(chosen, key=lambda id: (ranks[id.number], id))

    def treat(
        self, submission: Submission, jobs: Sequence[Job], whole: bool
    ) -> Steps[list[str | None]]:
        reviser = Reviser(
            self._cluster,
            self._caller,
            submission,
            self._changes,
            force=self._request.force,
            whole=whole,
            tasks=len(jobs),
            confine=lambda _, after: self._in_a_project_of(submission.user, after),
        )
        excuses = yield from apply_to_each(
            self._cluster, submission, jobs, self.audit.of(lambda job: self._retry(reviser, job))
        )
        reviser.tidy()
        return excuses

    def _in_a_project_of(self, owner: str, spec: JobSpec) -> JobSpec:
        return membership.with_present_project(spec, self._projects[owner])

    def _may_rerun(self, submission: Submission) -> bool:
        caller = self._caller
        is_beyond_its_node = caller.vouched_by and submission.template.vouched_by is None
        if is_beyond_its_node and is_guarded(self._cluster, caller.user):
            return False
        return submission.user == caller.user or (caller.admin and self._request.force)

    def _retry(self, reviser: Reviser, job: Job) -> str | None:
        cluster, caller, submission = self._cluster, self._caller, reviser.submission
        if is_revoked(cluster, caller):  # since an earlier step
            return "stays as it is, since this key has been revoked"
        unseen = _out_of_reach(cluster, job)
        if job.retry_at is not None and not unseen:
            return self._end_pause(reviser, job)
        forced = self._request.force and _is_meant(cluster, caller, job, unseen, self._named)
        is_wanted_again = submission.spec.service and str(job.id) in self._named
        if job.state == "succeeded" and not (self._request.downstream or is_wanted_again):
            self.hint = "--downstream runs it again, and then all that followed it"
            return state_of(job)
        if not job.ended and not forced:
            return _advice(job, unseen) if unseen else state_of(job)
        if submission.spec.terminal_host:
            return "was a shell, and its terminal has gone"
        if not job.ended:
            return self._take_for_gone(reviser, job, unseen)
        if excuse := self._hindrance(submission, job) or self._revise(reviser, job):
            return excuse
        self.followers.reopen(job)
        if forced:
            self.warnings.append(_write_off(cluster, job, unseen))
        elif unseen:
            self.warnings.append(f"job {job.id} {_advice(job, unseen)}")
        return None

    def _hindrance(self, submission: Submission, job: Job) -> str | None:
        cluster, obstacles = self._cluster, self._obstacles
        if job.number not in obstacles:
            obstacles[job.number] = blocking.obstacle(cluster, submission, None)
        if obstacle := obstacles[job.number] or own_obstacle(cluster, submission, job):
            if ended := [str(each) for each in submission.needs if not cluster.services.job(each)]:
                self.hint = f"name its service too: `taskq retry {' '.join(ended)} {job.id}`"
            return f"cannot run: {obstacle}"
        no_room = checks.lack_of_room(cluster, submission.user, 1)
        return no_room and f"must wait: {no_room}"

    def _revise(self, reviser: Reviser, job: Job) -> str | None:
        spec = reviser.submission.spec_of(job)
        project = self._in_a_project_of(reviser.submission.user, spec).project
        moves = project != spec.project and not job.attempt
        try:
            if self._changes or moves:
                reviser.revise(job)
        except (Refused, InvalidInput) as objection:
            # The hints about nodes name options that `retry` does not take.
            is_apt = isinstance(objection, InvalidInput | TooLong)
            self.hint = objection.hint if is_apt else "see `taskq nodes`"
            return f"cannot run: {objection.message}"
        if moves:
            self.moves[job.number] = note_on_move(job, project)
        return None

    def _end_pause(self, reviser: Reviser, job: Job) -> str | None:
        if objection := self._revise(reviser, job):
            return objection
        with self._cluster.editing(job):
            job.retry_at = None
        return None

    def _take_for_gone(self, reviser: Reviser, job: Job, unseen: list[Placement]) -> str | None:
        if job.cancelled_by:
            return state_of(job)
        if objection := self._revise(reviser, job):
            return objection
        self.warnings.append(_write_off(self._cluster, job, unseen))
        if job.attempt and not job.attempt.committed and not job.attempt.failure:
            stopping.withdraw(self._cluster, job)
        elif job.attempt:
            why = f"{self._caller.actor} said that {shown_name(unseen[0].node)} is gone"
            stopping.abandon(self._cluster, job, why, by_hand=True)
        return None


def _out_of_reach(cluster: Cluster, job: Job) -> list[Placement]:
    """Where the job's latest attempt may be alive, with no way to ask."""
    placements = job.attempts[-1].maybe_alive if job.attempts and job.state != "succeeded" else ()
    return [each for each in placements if not cluster.nodes[each.node].connected]


def _advice(job: Job, unseen: list[Placement]) -> str:
    return (
        f"may still run on {shown_name(unseen[0].node)}, which is unreachable, and starts again "
        f"only after that; if it is gone, run `taskq retry --force {job.id}`"
    )


def _is_meant(
    cluster: Cluster, caller: Caller, job: Job, unseen: list[Placement], named: set[str]
) -> bool:
    """Whether --force speaks of this attempt, rather than sweeping it up with an array or a range.

    An administrator needs it for any job of another, and an agent may only be restarting.
    """
    if not unseen or str(job.id) in named:
        return bool(unseen)
    heard_at = max(cluster.nodes[each.node].heard_at for each in unseen)
    is_silent = cluster.now.monotonic - heard_at >= SILENCE_SECONDS
    return is_silent and cluster.submissions[job.number].user == caller.user


def _write_off(cluster: Cluster, job: Job, placements: list[Placement]) -> str:
    with cluster.editing(job):
        for placement in placements:
            placement.gone = True
    return f"job {job.id} is taken to be gone from {shown_name(placements[0].node)}"
