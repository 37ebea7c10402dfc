"""A dry run: every check of a submit, and what it would queue. It changes nothing."""

from collections.abc import Iterable

from taskq_broker.core import blocking
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests import admission
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.messages.bounds import check_durations
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.previews import Preview, TaskPreview
from taskq_protocol.messages.requests import CheckedSubmit, Submit
from taskq_protocol.wire import codec

_MOST_TASKS = 10_000
_MOST_BYTES = 4 << 20


class _Unqueued(JobViews):
    """The scheduler knows nothing of the job, so it can say neither why it waits nor how long."""

    def _say_why(self, info: JobInfo, submission: Submission, job: Job) -> None:
        info.reason = "held" if job.held else None

    def _say_when(self, info: JobInfo, submission: Submission, job: Job) -> None:
        pass


def check_submit(cluster: Cluster, caller: Caller, request: Submit) -> Steps[CheckedSubmit]:
    check_durations(request)
    environment = admission.Environment.of(request.environment)
    submission = (yield from admission.prepare(cluster, caller, request, environment)).submission
    views, first = _Unqueued(cluster), next(iter(submission.jobs.values()))
    if submission.template.is_array:
        tasks = yield from _tasks(cluster, submission, submission.jobs.values())
        preview = Preview(job=views.array(submission, first), tasks=tasks)
    else:
        preview = Preview(job=views.job(submission, first))
    preview.job.id = ""
    obstacle = blocking.obstacle_among(cluster, submission.template.edges)
    return CheckedSubmit(preview, admission.receipt(cluster, submission, obstacle))


def _tasks(
    cluster: Cluster, submission: Submission, jobs: Iterable[Job]
) -> Steps[list[TaskPreview]]:
    tasks: list[TaskPreview] = []
    size = 0
    for job in jobs:
        needs = submission.requirements_of(job)
        task = TaskPreview(
            index=job.task or 0,
            name=submission.name_of(job),
            command=list(submission.shown_command_of(job)),
            gpus=needs.gpu_fraction or needs.gpus,
            params=submission.params_of(job) or None,
        )
        tasks.append(task)
        size += len(codec.pack(task))
        if len(tasks) == _MOST_TASKS or size > _MOST_BYTES:
            break
        if cluster.pace.due():
            yield
    return tasks
