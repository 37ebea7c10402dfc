"""Bringing submissions into memory: new ones, ended ones, and all the unfinished at a start."""

from collections.abc import Iterable

from taskq_broker.core import adjusting
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.model import likeness
from taskq_broker.model.dependencies import (
    TOO_EARLY,
    UNLINKED,
    Edge,
    Verdict,
)
from taskq_broker.model.submissions import Submission
from taskq_protocol.values.ids import JobId

_JOBS_A_READ = 1000


def resume(cluster: Cluster) -> None:
    """From all that the ledger has of unfinished jobs."""
    scheduler = cluster.scheduler
    scheduler.fair_share.usage = cluster.archive.usage()
    scheduler.budgets.spent = cluster.archive.spending()
    scheduler.fair_share.skew = cluster.clock.skew
    for name in cluster.nodes:
        scheduler.node_resized(name)
    for submission in cluster.archive.live_submissions():
        adopt(cluster, submission, submission.edges())
    for user in (each for each in cluster.submissions.values() if each.needs):
        cluster.graph.moved += map(JobId, user.needs)  # one may have been loaded after its user
    waiting = (each for each in cluster.submissions.values() if each.tally.pending)
    unmet = (edge for each in waiting for edges in each.unmet.values() for edge in edges)
    # The last broker may have stopped in the middle of a cascade.
    failed = (edge.target for edge in unmet if cluster.verdict(edge) is Verdict.NEVER)
    cluster.graph.moved += dict.fromkeys(failed)
    for demand, queue in scheduler.backlog.queues.items():
        scheduler.learn(demand, len(queue))
    if cluster.saved_reservation:
        scheduler.resume_reservation(cluster.saved_reservation)


def load(cluster: Cluster, number: int) -> Steps[Submission | None]:
    """A submission, in memory at least until the next commit. None if it has been pruned.

    Those who load one share the work, so none can change it while another is reading it.
    """
    while number not in cluster.submissions:
        if number not in cluster.loading:
            if not (stored := cluster.archive.submission(number, with_jobs=False)):
                return None
            cluster.loading[number] = stored
        submission = cluster.loading[number]
        last = next(reversed(submission.jobs), None)
        jobs = cluster.archive.jobs(number, (), last, _JOBS_A_READ)
        submission.jobs.update((job.task, job) for job in jobs)
        if len(jobs) < _JOBS_A_READ:
            adopt(cluster, cluster.loading.pop(number))
        elif cluster.pace.due(len(jobs)):
            yield
    return cluster.submissions[number]


def adopt(cluster: Cluster, submission: Submission, edges: Iterable[Edge] | None = None) -> None:
    """Without `edges`, any `aftercorr` is spelled out later, in steps."""
    _take_in(cluster, submission)
    if not submission.live:
        cluster.changes.updated[submission.number] = submission  # so that it leaves again
    if submission.template.edges:
        link(cluster, submission, edges or submission.template.edges)
    _await_begin(cluster, submission)
    cluster.scheduler.backlog.enter_all(submission, submission.jobs.values())
    _meet_services(cluster, submission)
    for job in (job for job in submission.jobs.values() if job.attempts or job.withdrawn):
        cluster.scheduler.charge(submission, job, job.attempt, 1)
        if job.retry_at is not None:
            cluster.pauses.follow(job, cluster.now)
        if job.attempt and job.attempt.stop_put_off:
            cluster.stops_put_off[job.id] = cluster.now.monotonic
        for attempt in (*job.attempts, *job.withdrawn):
            for placement in attempt.placements:
                if not placement.released:
                    cluster.occupy(job, attempt, placement)
    cluster.namesakes.note(submission)
    cluster.scheduler.needs_pass = True


def adopt_unlinked(cluster: Cluster, submission: Submission) -> None:
    """As `adopt`, for a new one. It enters the graph and the queue later, in steps."""
    _take_in(cluster, submission)
    submission.unmet[None] = {UNLINKED: None}
    cluster.graph.unlinked.append(submission.number)
    _await_begin(cluster, submission)
    _meet_services(cluster, submission)
    cluster.namesakes.note(submission)


def _take_in(cluster: Cluster, submission: Submission) -> None:
    cluster.submissions[submission.number] = submission
    if earlier := cluster.submissions.get(submission.number - 1):
        likeness.share(submission, earlier)
    adjusting.confine(cluster, submission)
    adjusting.apply_experience(cluster, submission)
    cluster.unfinished_by_user[submission.user] += submission.tally.unfinished


def _meet_services(cluster: Cluster, submission: Submission) -> None:
    for job in submission.jobs.values() if submission.concerns_services else ():
        cluster.services.note(submission, job, matters=True)


def link(cluster: Cluster, submission: Submission, edges: Iterable[Edge]) -> None:
    """Its jobs must be out of the queue."""
    for edge in edges:
        if not edge.is_for_each_task:
            cluster.graph.link(submission.number, [edge])
        if edge.is_for_each_task or cluster.verdict_for(submission, edge) is not Verdict.MET:
            submission.unmet.setdefault(edge.task, {})[edge] = None
    if any(edge.is_for_each_task for edge in submission.unmet_for(None)):
        cluster.graph.unlinked.append(submission.number)


def _await_begin(cluster: Cluster, submission: Submission) -> None:
    if begin := submission.template.begin:
        submission.unmet.setdefault(None, {})[TOO_EARLY] = None
        cluster.beginnings.set(submission.number, begin.at)
