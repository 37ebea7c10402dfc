"""A job as the submit that would make it again, for `resubmit`, and for the checks of `update`."""

from msgspec.structs import replace

from taskq_broker.core.changes import stored_jobs
from taskq_broker.core.changing import is_beyond_voucher, is_guarded, submitted_elsewhere
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.selection import select, unknown_job
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.dependencies import Verdict, describe_failure
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_protocol.messages.requests import Recall, Recalled, RecalledPage, Submit
from taskq_protocol.messages.specs import SINGLETON, ArraySpec, Dependency, JobSpec, Variation
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire import codec

_PAGE_BYTES = 1 << 20


def recall(cluster: Cluster, caller: Caller, request: Recall) -> Steps[RecalledPage]:
    """Only the caller's own, since each comes with its environment."""
    named: dict[int, list[int | None]] = {}
    for id in (yield from select(cluster, request.ids)):
        named.setdefault(id.number, []).append(id.task)
    page, size = RecalledPage([]), 0
    for number in sorted(number for number in named if number > request.after):
        if size > _PAGE_BYTES:
            page.more = True
            break
        if (submission := cluster.look_up(number)) and submission.user == caller.user:
            _check_trust(cluster, caller, submission)
            page.jobs.append((yield from _recalled(cluster, submission, named[number])))
            size += len(codec.pack(page.jobs[-1]))
        if cluster.pace.due():
            yield
    return page


def _recalled(cluster: Cluster, submission: Submission, tasks: list[int | None]) -> Steps[Recalled]:
    number, is_array = submission.number, submission.template.is_array
    jobs = yield from _jobs(cluster, submission, None if None in tasks else tasks)
    if not jobs or (packed := cluster.archive.environment(submission.environment)) is None:
        raise unknown_job(cluster, JobId(number))
    is_one = len(jobs) == 1 and not (is_array and None in tasks)
    spec = submission.as_it_stands(jobs[0]) if is_one else submission.spec
    if spec.project not in (None, *cluster.settings.projects):  # it has been removed
        spec = replace(spec, project=None)
    submit = Submit(
        spec=spec,
        environment=codec.unpack(packed, dict[str, str]),
        array=_array(submission, spec, jobs) if is_array else None,
    )
    recalled = Recalled(number, submit)
    yield from _add_dependencies(cluster, submission, recalled)
    return recalled


def _check_trust(cluster: Cluster, caller: Caller, submission: Submission) -> None:
    """Neither may a node read what a privileged user submitted elsewhere, nor pass its own off."""
    is_moved = submission.template.vouched_by != caller.vouched_by
    if is_beyond_voucher(cluster, caller, submission) or (
        is_moved and is_guarded(cluster, caller.user)
    ):
        raise submitted_elsewhere(submission)


def _jobs(
    cluster: Cluster, submission: Submission, tasks: list[int | None] | None
) -> Steps[list[Job]]:
    """From the ledger, which is up to date whenever a question is answered."""
    archive, number, jobs = cluster.archive, submission.number, list[Job]()
    for task in tasks or ():
        jobs += filter(None, [archive.job(JobId(number, task))])
        if cluster.pace.due():
            yield
    for lot in stored_jobs(archive, number) if tasks is None else ():
        jobs += lot
        if cluster.pace.due(len(lot)):
            yield
    return jobs


def _array(submission: Submission, spec: JobSpec, jobs: list[Job]) -> ArraySpec:
    """A task keeps its index, and so its place in a sweep."""

    def as_it_stands(variation: Variation, job: Job) -> Variation:
        gpus = submission.requirements_of(job).gpus if job.needs else variation.gpus
        return replace(variation, gpus=None if job.needs and gpus == spec.gpus else gpus)

    template = submission.template
    return ArraySpec(
        indices=[job.task for job in jobs if job.task is not None],
        variations=[as_it_stands(job.variation, job) for job in jobs if job.variation] or None,
        limit=template.limit or template.relayed_limit,
        step=template.step,
        sweep=template.sweep,
        paired=template.paired,
        quoting=template.quoting,
    )


def _add_dependencies(cluster: Cluster, submission: Submission, recalled: Recalled) -> Steps[None]:
    """Its services, and those that are not met. Of `aftercorr`, each task has its own verdict."""
    if submission.template.singleton:
        recalled.submit.dependencies.append(SINGLETON)
    for edge in submission.template.edges:
        verdict = cluster.verdict_for(submission, edge)
        if verdict is not Verdict.MET or edge.kind == "needs":
            dependency = Dependency(edge.kind, str(edge.target), edge.alternative)
            recalled.submit.dependencies.append(dependency)
        is_hopeless = verdict is Verdict.NEVER and not edge.is_for_each_task
        if is_hopeless and (tally := cluster.tally(edge.target)):
            recalled.obstacles.setdefault(edge.kind, describe_failure(edge, tally))
        if cluster.pace.due():
            yield
