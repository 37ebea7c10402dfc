"""The record of what an administrator does to jobs. A job's other events do not say who acted."""

from collections.abc import Iterable

from taskq_broker.core.changing import Action
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_protocol.messages.events import JobAdministered
from taskq_protocol.values.ids import JobId


class Audit:
    """Good for one request. Each event is stored with the first change that it tells of."""

    def __init__(
        self, cluster: Cluster, caller: Caller, act: str, *, even_own: bool = False
    ) -> None:
        """`even_own` is for an act that gives the caller's own job what a user's could not have."""
        self._cluster, self._caller, self._act, self._even_own = cluster, caller, act, even_own
        self._tasks: set[JobId] = set()
        self._told: set[JobId] = set()

    def among(self, chosen: Iterable[JobId]) -> "Audit":
        """A task that was named has an event of its own, and any other shares its array's."""
        self._tasks = {id for id in chosen if id.task is not None} if self._caller.admin else set()
        return self

    def of(self, action: Action) -> Action:
        def audited(job: Job) -> str | None:
            if (excuse := action(job)) is None:
                self.note(job)
            return excuse

        return audited if self._caller.admin else action

    def note(self, job: Job) -> None:
        is_own = self._cluster.submissions[job.number].user == self._caller.user
        id = job.id if job.id in self._tasks else job.id.whole
        if self._caller.admin and (self._even_own or not is_own) and id not in self._told:
            self._told.add(id)
            self._cluster.record(JobAdministered(id, self._caller.actor, self._act))
