"""What becomes of the jobs that depend on one that is run again.

Those that were cancelled for want of it wait again. Those that ran because it failed run again if
it fails again, and with `--downstream` all that ran after it do.
"""

import heapq
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import get_args

from taskq_broker.core import adopting, blocking, checks, time_limits
from taskq_broker.core.auditing import Audit
from taskq_broker.core.changing import NOTES_SHOWN, apply_to_each
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.project_moves import ProjectMove, projects_if_known
from taskq_broker.core.revoked_users import predates_revocation
from taskq_broker.core.steps import Steps
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.specs import DependencyKind
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.units import counted

# The dependencies along which running a job again makes others run again.
_EVERY_KIND = frozenset(get_args(DependencyKind))
_OF_ALERTS = frozenset({"afternotok"})
_OF_AN_ALERTS_CHAIN = _EVERY_KIND - {"afterany", "after"}


class Followers:
    """Good for one request. `may_rerun` says whose jobs its caller can have run a second time."""

    def __init__(
        self,
        cluster: Cluster,
        may_rerun: Callable[[Submission], bool] = lambda _: False,
        *,
        downstream: bool = False,
        asker: JobId | None = None,
        audit: Audit | None = None,
    ) -> None:
        self._cluster, self._may_rerun, self._downstream = cluster, may_rerun, downstream
        self._asker = asker  # an alert that retries its job must not do so for ever
        self._audit = audit
        self._reopened: dict[int, set[int | None]] = {}
        self._reach: dict[int, frozenset[str]] = {}
        self._notes: dict[int, str] = {}
        self._count = 0

    def reopen(self, job: Job) -> None:
        """A job that has ended waits again."""
        with self._cluster.editing(job):
            job.enter("pending")
            job.held = job.held and job.reason == EndReason.DEPENDENCY
            if job.reason != EndReason.DEPENDENCY and (
                note := time_limits.renew(self._cluster, job)
            ):
                self._notes.setdefault(job.number, note)
            job.reason = job.message = job.ended_at = job.cancelled_by = job.waste = None
            job.revoked = job.unneeded = False
            job.start_afresh()
        self._note_reopened(job, _OF_ALERTS)

    def follow(self, numbers: Iterable[int]) -> Steps[list[str]]:
        """Sees to all that depends on these, and returns notes."""
        found: set[int] = set()
        for number in numbers:
            found |= (dependents := blocking.dependents(self._cluster, number))
            if self._cluster.pace.due(1 + len(dependents)):
                yield
        return (yield from self.revive(found))

    def revive(self, numbers: Collection[int]) -> Steps[list[str]]:
        """Oldest first, which is most often in order. One is seen again if another then changes."""
        queue, queued = sorted(numbers), set(numbers)
        while queue:
            queued.remove(number := heapq.heappop(queue))
            if (yield from self._visit(number)):
                for dependent in blocking.dependents(self._cluster, number) - queued:
                    queued.add(dependent)
                    heapq.heappush(queue, dependent)
            if self._cluster.pace.due():
                yield
        notes = [note for _, note in sorted(self._notes.items())[:NOTES_SHOWN]]
        if count := self._count:
            notes.append(f"{counted(count, 'dependent job')} wait{'s' * (count == 1)} again")
        return notes

    def _visit(self, number: int) -> Steps[bool]:
        """Whether any of its jobs is now to run."""
        cluster = self._cluster
        if not (outline := cluster.look_up(number)) or outline.spec.terminal_host:
            return False
        everyone, tasks = self._reached(outline)
        if not (everyone or tasks or outline.tally.cancelled):
            return False
        if not (submission := (yield from adopting.load(cluster, number))):
            return False
        with cluster.keeping(submission):
            theirs = yield from projects_if_known(cluster, submission.user)
            yield from blocking.consequences(cluster)
            jobs = []
            for job in submission.jobs.values():
                is_reached = everyone or any(job.task in each for each in tasks)
                jobs += [job] if self._takes(submission, job, is_reached) else []
                if cluster.pace.due():
                    yield
            if not jobs or not self._can_wait_again(submission, jobs):
                return False
            move = ProjectMove(cluster, submission, theirs, len(jobs))
            run_again = partial(self._run_again, move)
            said = yield from apply_to_each(cluster, submission, jobs, run_again)
            move.tidy()
        return None in said

    def _reached(self, submission: Submission) -> tuple[bool, list[set[int | None]]]:
        """Whether all its jobs are to run again, or else the tasks that `aftercorr` leads to."""
        tasks = []
        for edge in submission.template.edges:
            target = edge.target
            if edge.kind in self._reach.get(target.number, ()):
                reopened = self._reopened[target.number]
                if edge.is_for_each_task:
                    tasks.append(reopened)
                elif target.task is None or target.task in reopened:
                    return True, []
        return False, tasks

    def _takes(self, submission: Submission, job: Job, is_reached: bool) -> bool:
        if job.task in self._reopened.get(job.number, ()) or job.id == self._asker:
            return False
        if job.reason == EndReason.DEPENDENCY:
            return True
        if not is_reached:
            return False
        if job.cancelled_by and not job.waste:
            why = "was cancelled by hand, and stays so"
        elif not self._may_rerun(submission):
            why = f"is {submission.user}'s, and does not run again"
        else:
            return True
        if self._downstream and (job.started or job.cancelled_by):
            self._notes[job.number] = f"job {job.id} {why}"
        return False

    def _can_wait_again(self, submission: Submission, jobs: list[Job]) -> bool:
        cluster, number = self._cluster, submission.number
        if predates_revocation(cluster, submission):
            return False
        if obstacle := blocking.obstacle(cluster, submission, None):
            if self._downstream:
                self._notes[number] = f"job {number} cannot run again: {obstacle}"
            return False
        if no_room := checks.lack_of_room(cluster, submission.user, sum(job.ended for job in jobs)):
            self._notes[number] = f"job {number} stays {jobs[0].state}: {no_room}"
            return False
        if self._notes.get(number, "").startswith(f"job {number} cannot"):
            del self._notes[number]
        return True

    def _run_again(self, move: ProjectMove, job: Job) -> str | None:
        cluster, submission = self._cluster, self._cluster.submissions[job.number]
        is_unwanted = job.cancelled_by and not job.waste
        if is_unwanted or predates_revocation(cluster, submission):
            return "has been changed meanwhile"
        if obstacle := own_obstacle(cluster, submission, job):
            return obstacle
        had_run = job.reason != EndReason.DEPENDENCY and bool(job.started or job.attempt)
        self._count += job.ended or had_run
        if had_run and self._audit:
            self._audit.note(job)
        if job.ended:
            if note := move.apply(job):
                self._notes[job.number] = note
            self.reopen(job)
        elif had_run:
            with cluster.editing(job):
                if job.attempt:
                    job.superseded = True
                else:
                    job.start_afresh()
            if job.attempt:
                self._notes[job.number] = f"job {job.id} is running, and goes on to its end first"
        self._note_reopened(job, _OF_AN_ALERTS_CHAIN if had_run else _OF_ALERTS)
        return None

    def _note_reopened(self, job: Job, reach: frozenset[str]) -> None:
        self._reopened.setdefault(job.number, set()).add(job.task)
        known = self._reach.get(job.number, reach)
        self._reach[job.number] = _EVERY_KIND if self._downstream else max(known, reach, key=len)


def own_obstacle(cluster: Cluster, submission: Submission, job: Job) -> str | None:
    """As `blocking.obstacle`, without the dependencies that all tasks share."""
    own = () if job.task is None else submission.unmet.get(job.task, ())
    return blocking.obstacle_among(cluster, own)
