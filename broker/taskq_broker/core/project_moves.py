"""Running again is no way round the projects that a job's owner is in today."""

from taskq_broker.core import membership
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.revising import Reviser
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_protocol.errors import NotReady
from taskq_protocol.messages.specs import JobSpec


class ProjectMove:
    """For so many `tasks` of one submission. With `theirs` unknown, they stay where they are."""

    def __init__(
        self, cluster: Cluster, submission: Submission, theirs: list[str] | None, tasks: int
    ) -> None:
        self._submission, self._theirs = submission, theirs
        self._reviser = Reviser(
            cluster,
            Caller(submission.user),
            submission,
            {},
            force=False,
            whole=tasks == len(submission.jobs),
            tasks=tasks,
            confine=lambda _, after: self._moved(after),
        )

    def apply(self, job: Job) -> str | None:
        """Returns a note if its project is now another."""
        spec = self._submission.spec_of(job)
        if (project := self._moved(spec).project) == spec.project:
            return None
        self._reviser.revise(job)
        return note_on_move(job, project)

    def tidy(self) -> None:
        self._reviser.tidy()

    def _moved(self, spec: JobSpec) -> JobSpec:
        return spec if self._theirs is None else membership.with_present_project(spec, self._theirs)


def projects_if_known(cluster: Cluster, user: str) -> Steps[list[str] | None]:
    """For work that is under way, and so cannot be refused if the directory of users is down."""
    try:
        return (yield from membership.projects_of(cluster, user))
    except NotReady:
        return None


def note_on_move(job: Job, project: str | None) -> str:
    return f"job {job.id.whole} runs again in {f'project {project}' if project else 'no project'}"
