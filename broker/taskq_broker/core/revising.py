"""Giving jobs other options, for `update` and `retry`, with the checks of a submit."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from taskq_broker.core import adjusting, checks, time_limits
from taskq_broker.core.changing import is_beyond_voucher, submitted_elsewhere
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requeueing import check_time_limit
from taskq_broker.core.service_checks import ServiceChecks
from taskq_broker.core.time_limits import Limit
from taskq_broker.model.callers import Caller
from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job, Requirements
from taskq_broker.model.revisions import AS_SUBMITTED, EACH_JOBS_OWN, revision_of
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.relaying import named_relays
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, NotReady, Refused
from taskq_protocol.messages.amendments import Changes, amended
from taskq_protocol.messages.bounds import check_durations, check_job
from taskq_protocol.messages.features import described
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from taskq_protocol.wire import codec

_REQUIREMENTS = Requirements.__struct_fields__
_ABOUT_GPUS = {"gpus", "gpu_fraction", "gpu_mem", "min_gpu_mem", "gpu_models"}
_ON_THE_JOB = (*EACH_JOBS_OWN, *_REQUIREMENTS)
# Nothing that a node was given depends on these, but for the time limit, which it is sent anew.
WHILE_RUNNING = frozenset(
    (*EACH_JOBS_OWN, "name", "retries", "retry_delay", "requeue", "notify", "notify_on")
)
_WHAT_A_JOB_IS = {
    *("keep_detached", "service"),
    *("command", "typed_text", "terminal_host", "snapshot", "snapshot_commit", "snapshot_dirty"),
    *("stated", "umask", "group", "conditions", "upload", "submitted_from"),
}


# These decide only when and with how much a job runs, and not what runs, or who reads its secrets.
_OF_AN_ADMINISTRATOR = {
    *(*_ON_THE_JOB, "cpus", "gpu_models", "exclude_gpus", "resources", "project"),
    *("hold", "begin", "max_running"),
}


def check_rights(
    cluster: Cluster, caller: Caller, submission: Submission, options: Collection[str]
) -> None:
    owners = {*options} - _OF_AN_ADMINISTRATOR
    if owners and is_beyond_voucher(cluster, caller, submission):
        raise submitted_elsewhere(submission)
    if owners and submission.user != caller.user:
        raise Refused(
            f"only {submission.user} can change the {described(owners)} of job {submission.number}",
            "an administrator can change what a job reserves, and when it runs",
        )


class _Plan(NamedTuple):
    before: JobSpec  # of the job's revision
    after: JobSpec
    effective: JobSpec  # with what the job holds itself
    needs: Requirements | None
    limit: Limit


class Reviser:
    """Good for one request, and one submission. Tasks that ask alike are checked once."""

    def __init__(
        self,
        cluster: Cluster,
        caller: Caller,
        submission: Submission,
        changes: Changes,
        *,
        force: bool,
        whole: bool,
        tasks: int,
        wait_for_node: bool = False,
        confine: Callable[[JobSpec, JobSpec], JobSpec] = lambda _, after: after,
    ) -> None:
        """For so many `tasks`, and if `whole` for their array. `confine` has the last word."""
        if fixed := changes.keys() & _WHAT_A_JOB_IS:
            raise Refused(f"a job's {min(fixed)} cannot be changed", "use `taskq resubmit`")
        self.submission = submission
        self.demands: set[Demand] = set()  # that the jobs checked so far would make
        self._cluster, self._changes, self._confine = cluster, changes, confine
        self._caller, self._force = caller, force
        self._whole = whole or not submission.template.is_array
        self._tasks, self._wait_for_node = tasks, wait_for_node
        self._plans: dict[object, _Plan | Refused | InvalidInput] = {}
        self._revisions: dict[int, str] = {}  # by the identity of a plan
        self._sizes: dict[bytes, None] = {}
        self._has_begun = False

    def check(self, job: Job) -> None:
        """Raises what a submit of the changed job would."""
        self._plan(job)

    def revise(self, job: Job) -> None:
        """Raises as `check`, and then changes nothing."""
        plan, cluster, submission = self._plan(job), self._cluster, self.submission
        work, revision = submission.work, job.revision
        if submission.template.is_array:
            revision = self._revision_for(plan, job)
        elif revision_of(plan.after, plan.before):
            revision = cluster.new_key()
        with cluster.editing(job):
            if not submission.template.is_array:
                cluster.revise(submission, replace(submission.template, spec=plan.after))
            job.revision, job.needs = revision, plan.needs
            job.priority = plan.effective.priority
            job.time_limit, job.limit_origin = plan.limit
            if not self._changes.keys() <= WHILE_RUNNING:
                job.unfit_nodes = {}
            for attempt in job.attempts if plan.after.output != plan.before.output else ():
                if attempt.had_output is None:
                    attempt.had_output = plan.before.output is not None
            for attempt in job.attempts if plan.after.cwd != plan.before.cwd else ():
                attempt.cwd = attempt.cwd or plan.before.cwd
        if submission.work != work:
            adjusting.bar_anew(cluster, submission)

    def tidy(self) -> None:
        """Forgets the revisions that no task has any longer, and notes what the tasks now ask."""
        submission, template = self.submission, self.submission.template
        if self._has_begun and template.revisions:
            used = {job.revision for job in submission.jobs.values()}
            kept = {name: it for name, it in template.revisions.items() if name in used}
            self._cluster.revise(submission, replace(template, revisions=kept))
        if self._has_begun and self._changes.keys() & _ABOUT_GPUS:
            span = _gpu_span(submission)
            self._cluster.revise(submission, replace(submission.template, task_gpus=span))

    def _plan(self, job: Job) -> _Plan:
        before = self.submission.spec_of(job)
        gpus = job.variation and job.variation.gpus
        stage = bool(job.attempt), job.ended
        key = job.revision, job.needs, Limit.of(job), job.priority, gpus, stage
        plan = self._plans.get(key)
        if plan is None or (isinstance(plan, _Plan) and plan.before is not before):
            self._revisions.pop(id(plan), None)
            try:
                plan = self._checked(job, before)
            except NotReady:
                raise
            except (Refused, InvalidInput) as objection:
                plan = objection
            self._plans[key] = plan
        if isinstance(plan, _Plan):
            return plan
        raise plan.with_traceback(None)

    def _checked(self, job: Job, before: JobSpec) -> _Plan:
        submission, changes = self.submission, self._changes
        now = submission.as_it_stands(job)
        effective = self._confine(now, amended(now, changes))
        if job.attempt:  # whose GPUs are counted there, whatever Slurm's account now says
            effective = replace(effective, project=now.project)
        # So that tasks which differ only in these share a revision.
        base = amended(before, changes) if self._whole else before
        after = replace(effective, **{name: getattr(base, name) for name in _ON_THE_JOB})
        needs = Requirements(*(getattr(effective, name) for name in _REQUIREMENTS))
        is_implied = needs == submission.requirements_of(replace(job, needs=None), after)
        check_durations(effective)
        retimed = "time_limit" in changes
        limit = time_limits.of_a_changed_job(
            self._cluster, self._caller, job, effective, retimed=retimed, force=self._force
        )
        plan = _Plan(before, after, effective, None if is_implied else needs, limit)
        if not changes.keys() <= {*EACH_JOBS_OWN}:
            self._check_spec(effective)
            self._check_room(plan)
        self._check_demand(job, plan)
        return plan

    def _check_spec(self, spec: JobSpec) -> None:
        template = self.submission.template
        checks.check_spec(spec)
        if spec.batch and template.is_array and not template.numbered:
            raise Refused(
                "its tasks have no job numbers, which Slurm's need", "use `taskq resubmit`"
            )
        array = ArraySpec([0, 1], sweep=template.sweep, paired=template.paired)
        check_job(spec, array if template.is_array else None)
        if self._tasks > 1 and self._changes.keys() & {"output", "name"}:
            checks.check_output(spec, array)

    def _check_demand(self, job: Job, plan: _Plan) -> None:
        submission, cluster, spec = self.submission, self._cluster, plan.effective
        old = submission.demand_with(job, plan.before)
        new = submission.demand_with(
            replace(job, needs=plan.needs, time_limit=plan.limit.seconds), plan.after
        )
        if not self._changes.keys() <= WHILE_RUNNING:
            # A job that was queued with --wait-for-node need not say so again for nothing.
            asks_the_same = new._replace(time_limit=old.time_limit, name=old.name) == old
            waits = self._wait_for_node or asks_the_same
            checks.check_demand(cluster, spec, new, wait_for_node=waits)
            self.demands.add(new)
            if submission.concerns_services and not asks_the_same:
                ServiceChecks(cluster).check_change(submission, new, fit=not waits)
        elif "requeue" in self._changes or ("time_limit" in self._changes and not job.attempt):
            check_time_limit(spec, new, relayed=bool(named_relays(cluster, new)))
            if not job.attempt and (new.time_limit or 0) > (old.time_limit or 0):
                checks.check_allowed(cluster, new)

    def _check_room(self, plan: _Plan) -> None:
        """For all the revisions that there would be, those of the tasks that stay included."""
        submission = self.submission
        if not submission.template.is_array or not revision_of(plan.after, plan.before):
            return
        base = self._array_spec()
        others = () if self._sizes else submission.revised_specs().values()
        size = sum(map(len, self._sizes))
        for spec in (*others, plan.after):
            if (packed := codec.pack(revision_of(spec, base))) not in self._sizes:
                self._sizes[packed], size = None, size + len(packed)
            if size > limits.REVISIONS_BYTES or len(self._sizes) > limits.REVISIONS:
                raise Refused(
                    f"the tasks of array {submission.number} would differ in too many ways",
                    "use `taskq resubmit` for this one",
                )

    def _array_spec(self) -> JobSpec:
        spec = self.submission.spec
        if self._has_begun or not self._whole:
            return spec
        return self._confine(spec, amended(spec, self._changes))

    def _revision_for(self, plan: _Plan, job: Job) -> str:
        submission = self.submission
        if not self._has_begun and self._whole:
            self._rebase()
        self._has_begun = True
        name = self._revisions.get(id(plan))
        if name is None or not (name == job.revision or name in submission.template.revisions):
            is_changed = bool(revision_of(plan.after, plan.before))
            name = self._name_for(plan.after) if is_changed else job.revision
            self._revisions[id(plan)] = name
        return name

    def _name_for(self, spec: JobSpec) -> str:
        submission, template = self.submission, self.submission.template
        for name, other in submission.revised_specs().items():
            if not revision_of(other, spec):
                return name
        name = self._cluster.new_key()
        revisions = template.revisions | {name: revision_of(spec, template.spec)}
        self._cluster.revise(submission, replace(template, revisions=revisions))
        return name

    def _rebase(self) -> None:
        """The array gets its new spec, while each task keeps the one that it has."""
        submission, spec = self.submission, self._array_spec()
        template = submission.template
        if revision_of(spec, template.spec):
            specs = {AS_SUBMITTED: template.spec} | submission.revised_specs()
            revisions = {name: revision_of(each, spec) for name, each in specs.items()}
            template = replace(template, revisions=revisions)
        self._cluster.revise(submission, replace(template, spec=spec))


def _gpu_span(array: Submission) -> tuple[float, float] | None:
    """The fewest and the most that a task asks for. None if they all ask for the same."""
    kinds = {
        (job.revision, job.needs, job.variation and job.variation.gpus): job
        for job in array.jobs.values()
    }
    asked = {it.gpu_fraction or it.gpus for it in map(array.requirements_of, kinds.values())}
    return (min(asked), max(asked)) if len(asked) > 1 else None
