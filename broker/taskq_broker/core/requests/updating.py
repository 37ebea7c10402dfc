"""`taskq update`. Every job is checked before any is changed, and each keeps its place."""

from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from taskq_broker.core import (
    beginning,
    blocking,
    booked_room,
    checks,
    membership,
    singletons,
    time_limits,
)
from taskq_broker.core.auditing import Audit
from taskq_broker.core.changing import (
    NOTES_SHOWN,
    apply_by_submission,
    apply_to_each,
    check_voucher,
    choose,
    give_priority,
    require,
    state_of,
)
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.followers import Followers
from taskq_broker.core.requests import rewiring
from taskq_broker.core.requests.extensions import Extensions
from taskq_broker.core.requests.visibility import kept_to_visible_gpus
from taskq_broker.core.revising import WHILE_RUNNING, Reviser, check_rights
from taskq_broker.core.service_checks import ServiceChecks
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.dependencies import Edge, services_among
from taskq_broker.model.jobs import Job
from taskq_broker.model.namesakes import is_under_way
from taskq_broker.model.submissions import Submission
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.amendments import Amendment, Changes, validated
from taskq_protocol.messages.attempts import SetTimeLimit
from taskq_protocol.messages.features import described
from taskq_protocol.messages.requests import Changed, Submit, Update
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.units import counted

_OF_A_WHOLE_ARRAY = {"notify", "notify_on", "max_running", "begin", "dependency"}
_ABOUT_STARTING = {"begin", "dependency"}
_LIVE = WHILE_RUNNING | {"max_running"}
_ALWAYS_POSSIBLE = {"time_limit", "priority"}


@blocking.in_steps
def on_update(cluster: Cluster, caller: Caller, request: Update) -> Steps[Changed]:
    update = _Update(cluster, caller, request)
    chosen = yield from choose(cluster, caller, request)
    if not update.options <= _ALWAYS_POSSIBLE:
        yield from check_voucher(cluster, caller, chosen)
    if not update.options & {"dependency", "name"}:  # a singleton waits by name
        return (yield from update.carry_out(chosen))
    while cluster.is_rewiring:  # two at once could make a cycle that neither sees
        yield
    cluster.is_rewiring = True
    try:
        if "dependency" in update.options:
            yield from update.look_up_dependencies({id.number for id in chosen})
        yield from update.check_singletons(chosen)
        return (yield from update.carry_out(chosen))
    finally:
        cluster.is_rewiring = False


class _Update:
    def __init__(self, cluster: Cluster, caller: Caller, request: Update) -> None:
        self._cluster, self._caller, self._force = cluster, caller, request.force
        self._amendment = amendment = request.amendment or Amendment()
        limit = {} if request.time_limit is None else {"time_limit": request.time_limit}
        self._changes = validated(amendment.changes | limit)
        others = {
            "dependency": bool(amendment.replaced or amendment.dependencies),
            "begin": amendment.begin is not UNSET,
            "max_running": amendment.max_running is not UNSET,
            "hold": amendment.hold is not None,
        }
        self.options = {name for name, given in others.items() if given}
        self.options.update(self._changes, *amendment.derived.values())
        if not self.options:
            raise InvalidInput("there is nothing to change", "give an option of `taskq submit`")
        self._begin = beginning.by_our_clock(cluster, amendment.begin or None)
        self._edges: tuple[Edge, ...] = ()
        self._rewired: set[int] = set()
        self._projects: dict[str, list[str]] = {}  # by owner, if the jobs may be moved
        self._extensions = None if caller.admin and request.force else Extensions(cluster)
        self._audit = Audit(cluster, caller, "update", even_own=request.force)
        self._defaulted: dict[int, str] = {}
        self._tasks_left_running = 0

    def look_up_dependencies(self, numbers: set[int]) -> Steps[None]:
        cluster = self._cluster
        self._edges = yield from checks.edges_for(cluster, self._amendment.dependencies)
        if len(self._edges) * len(numbers) > limits.DEPENDENCIES_A_REQUEST:
            raise Refused("that would make too many dependencies at once", "update them in parts")
        yield from rewiring.refuse_cycle(cluster, numbers, self._edges)
        yield from rewiring.refuse_hopeless(cluster, self._edges)

    def check_singletons(self, chosen: list[JobId]) -> Steps[None]:
        cluster, updated = self._cluster, {}
        if not (cluster.namesakes.singletons or checks.has_singleton(self._amendment.dependencies)):
            return
        for id in chosen:
            if id.task is None and (submission := cluster.look_up(id.number)):
                name = self._changes_for(submission).get("name", submission.spec.name)
                singleton = self._is_singleton(submission) and not is_under_way(submission)
                edges = self._edges_of(submission)
                updated[id.number] = singletons.Waits((submission.user, name), singleton, edges)
            if cluster.pace.due():
                yield
        yield from singletons.refuse_deadlock(cluster, updated)

    def carry_out(self, chosen: list[JobId]) -> Steps[Changed]:
        cluster = self._cluster
        require((yield from apply_by_submission(cluster, chosen, self._check)), self._hint)
        self._audit.among(chosen)
        changed = require((yield from apply_by_submission(cluster, chosen, self._change)))
        changed.notes += list(self._defaulted.values())[:NOTES_SHOWN]
        if count := self._tasks_left_running:
            changed.notes.append(f"{counted(count, 'task')} under way stayed unchanged")
        if self._rewired:
            changed.notes += yield from Followers(cluster).revive(self._rewired)
        return changed

    @property
    def _hint(self) -> str | None:
        if self.options <= _LIVE:
            return None
        return (
            "`taskq resubmit ID OPTIONS` makes a new job from it; "
            "one that is running you can also cancel, update and retry"
        )

    def _check(
        self, submission: Submission, jobs: Sequence[Job], whole: bool
    ) -> Steps[list[str | None]]:
        changes = self._changes_for(submission)
        check_rights(self._cluster, self._caller, submission, self.options)
        self._check_scope(submission, whole)
        if (
            changes.keys() & {"project", "batch"}
            and (owner := submission.user) not in self._projects
        ):
            self._projects[owner] = yield from membership.projects_of(self._cluster, owner)
        reviser = self._reviser(submission, jobs, whole)

        def check(job: Job) -> str | None:
            if (excuse := self._excuse(job)) is None and changes:
                reviser.check(job)
                booked_room.check_time_limit(self._cluster, job, changes.get("time_limit"))
                if self._extensions:
                    self._extensions.check(job, changes.get("time_limit"))
            return excuse

        try:
            excuses = yield from apply_to_each(self._cluster, submission, jobs, check)
            if "dependency" in self.options and None in excuses:
                edges = self._edges_of(submission)
                yield from checks.check_correspondence(self._cluster, submission, edges)
                self._check_services(submission, edges, reviser)
        except (Refused, InvalidInput) as error:
            raise type(error)(f"job {submission.number}: {error.message}", error.hint) from None
        return excuses

    def _check_services(
        self, submission: Submission, edges: Sequence[Edge], reviser: Reviser
    ) -> None:
        services = ServiceChecks(self._cluster)
        if (
            kept := submission.keeps.difference(submission.needs)
            & self._cluster.services.users.keys()
        ):
            services.refuse_waiting_for_its_end(kept, edges)
        if services_among(edges):
            demands = reviser.demands or submission.unfinished_demands()
            services.check_user(
                submission.user, edges, demands, fit=not self._amendment.wait_for_node
            )

    def _check_scope(self, submission: Submission, whole: bool) -> None:
        number, options = submission.number, self.options
        if not whole and (shared := options & _OF_A_WHOLE_ARRAY):
            raise Refused(
                f"the tasks of an array share their {described(shared)}",
                f"name the array, {number}; or use `taskq resubmit` for one task",
            )
        if "max_running" in options and not submission.template.is_array:
            raise Refused(f"--max-running is for an array, and job {number} is none")
        if self._changes.get("notify_on") and not self._changes.get(
            "notify", submission.spec.notify
        ):
            raise Refused("--notify-on has nowhere to send word", "add --notify TARGET")
        if submission.spec.terminal_host and not options <= _ALWAYS_POSSIBLE | {"name"}:
            raise Refused(f"job {number} is a shell", "end it, and start another")

    def _excuse(self, job: Job) -> str | None:
        """One that failed may be about to be retried."""
        attempt, options = job.attempt, self.options
        if job.state == "succeeded":
            return state_of(job)
        if attempt is None:
            started = job.started and job.waiting and options & _ABOUT_STARTING
            return (
                f"has started before, so {described(started)} comes too late" if started else None
            )
        if attempt.relayed and options & {"time_limit", "requeue"}:
            return "is with another scheduler, which now holds its time limit"
        if fixed := options - _LIVE - self._relabels(job):
            doing = (
                "is starting" if job.state == "pending" and not attempt.relayed else state_of(job)
            )
            return f"{doing}, so its {described(fixed)} cannot change"
        if not self._changes.get("time_limit", True):
            return "is running, so its time limit can be moved but not taken away"
        return None

    def _relabels(self, job: Job) -> set[str]:
        """`batch`, if nothing changes in it that a node acts on."""
        old = self._cluster.spec_of(job).batch
        new = self._changes_for(self._cluster.submissions[job.number]).get("batch")
        if not (old and new):
            return set()
        labels = {name: getattr(old, name) for name in ("options", "given", "requeueable")}
        return {"batch"} if replace(new, **labels) == old else set()

    def _change(
        self, submission: Submission, jobs: Sequence[Job], whole: bool
    ) -> Steps[list[str | None]]:
        cluster, reviser = self._cluster, self._reviser(submission, jobs, whole)
        changes, is_first = self._changes_for(submission), True

        def change(job: Job) -> str | None:
            nonlocal is_first
            if excuse := self._excuse(job):
                self._tasks_left_running += whole and job.task is not None and bool(job.attempt)
                return excuse
            try:
                if changes:
                    booked_room.check_time_limit(cluster, job, changes.get("time_limit"))
                    reviser.revise(job)
            except (Refused, InvalidInput) as error:  # since it was checked
                return f"stays as it is: {error.message}"
            if is_first:
                is_first = False
                self._change_what_is_shared(submission, changes)
            self._follow_up(job, changes)
            return None

        excuses = yield from apply_to_each(cluster, submission, jobs, self._audit.of(change))
        reviser.tidy()
        return excuses

    def _follow_up(self, job: Job, changes: Changes) -> None:
        cluster, hold = self._cluster, self._amendment.hold
        if "priority" in changes:
            give_priority(cluster, job, job.priority, for_all=self._caller.admin and self._force)
        is_defaulted = job.limit_origin == "default" and changes.keys() & {"time_limit", "on"}
        if is_defaulted and job.number not in self._defaulted:
            submission = cluster.submissions[job.number]
            spec = submission.as_it_stands(job)
            if note := time_limits.note_on_default(cluster, submission.user, spec):
                self._defaulted[job.number] = f"job {job.number}: {note}"
        if hold is not None and job.waiting:
            with cluster.editing(job):
                job.held = hold
        if (attempt := job.attempt) and "time_limit" in changes and job.time_limit is not None:
            for placement in (each for each in attempt.placements if not each.released):
                cluster.scheduler.node_changed(placement.node)
                cluster.order(placement.node, SetTimeLimit(attempt.key, job.time_limit))

    def _change_what_is_shared(self, submission: Submission, changes: Changes) -> None:
        cluster, template, limit = self._cluster, submission.template, self._amendment.max_running
        if limit is not UNSET:
            _set_limit(cluster, submission, limit)
        elif template.relayed_limit and changes.keys() & {"on", "script", "resources"}:
            _set_limit(cluster, submission, template.relayed_limit)
        if "begin" in self.options:
            beginning.set_begin(cluster, submission, self._begin)
        if "dependency" in self.options:
            edges = self._edges_of(submission)
            rewiring.rewire(cluster, submission, edges, singleton=self._is_singleton(submission))
            if template.is_array and checks.has_singleton(self._amendment.dependencies):
                _set_limit(cluster, submission, 1)
            self._rewired.add(submission.number)
        if shared := self.options & {"max_running", "begin", "dependency"}:
            cluster.record(events.JobUpdated(JobId(submission.number), tuple(sorted(shared))))

    def _changes_for(self, submission: Submission) -> Changes:
        return self._changes | validated(self._amendment.derived.get(str(submission.number), {}))

    def _is_singleton(self, submission: Submission) -> bool:
        is_kept = submission.template.singleton and "singleton" not in self._amendment.replaced
        return is_kept or checks.has_singleton(self._amendment.dependencies)

    def _edges_of(self, submission: Submission) -> tuple[Edge, ...]:
        return rewiring.replaced_edges(submission, self._amendment.replaced, self._edges)

    def _reviser(self, submission: Submission, jobs: Sequence[Job], whole: bool) -> Reviser:
        def confine(before: JobSpec, after: JobSpec) -> JobSpec:
            """A job that had GPUs has been kept to those that its submitter could see."""
            if (theirs := self._projects.get(owner := submission.user)) is not None:
                after = membership.with_changed_project(self._cluster, owner, before, after, theirs)
            if submission.user != self._caller.user or (
                before.gpus and "exclude_gpus" not in self._changes
            ):
                return after
            devices = self._amendment.visible_devices
            request = Submit(spec=after, environment={}, visible_devices=devices)
            return kept_to_visible_gpus(self._cluster, self._caller, request)

        return Reviser(
            self._cluster,
            self._caller,
            submission,
            self._changes_for(submission),
            force=self._force,
            whole=whole,
            tasks=len(jobs),
            wait_for_node=self._amendment.wait_for_node,
            confine=confine,
        )


def _set_limit(cluster: Cluster, submission: Submission, limit: int | None) -> None:
    """From now on the broker keeps it, and counts the tasks that a relay already has."""
    with cluster.scheduler.backlog.without(submission, submission.jobs.values()):
        cluster.scheduler.backlog.forget(submission)
        cluster.revise(submission, replace(submission.template, limit=limit, relayed_limit=None))
    cluster.scheduler.needs_pass = True
