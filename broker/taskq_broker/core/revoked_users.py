"""The jobs of a revoked user. Those that wait are cancelled, and those that run get no retry.

A key is also revoked when a laptop is lost, which is no reason to throw away days of work.
"""

from taskq_broker.core import blocking, stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.steps import Steps
from taskq_broker.model.callers import Caller
from taskq_broker.model.submissions import Submission


def is_revoked(cluster: Cluster, caller: Caller) -> bool:
    """Whether the key that a call came with has been, since the gate let it in."""
    return caller.key is not None and not cluster.member(caller.key)


def count_jobs(cluster: Cluster, user: str) -> tuple[int, int]:
    """How many wait, and how many run."""
    tallies = [each.tally for each in cluster.submissions.values() if each.user == user]
    return sum(each.pending for each in tallies), sum(each.running for each in tallies)


def end_queue(cluster: Cluster, user: str, last_number: int) -> None:
    """A long one takes some rounds, in which no job at all is started."""
    cluster.queues_ending += 1
    blocking.begin(cluster, _end_queue(cluster, user, last_number))


def resume(cluster: Cluster) -> None:
    """With what a restart has cut short."""
    unsettled = (each for each in cluster.revocations.values() if each.unsettled)
    for user, last_number in sorted({(each.name, each.last_number) for each in unsettled}):
        end_queue(cluster, user, last_number)


def predates_revocation(cluster: Cluster, submission: Submission) -> bool:
    return any(
        each.kind == "user" and each.name == submission.user
        for each in cluster.revocations.values()
        if submission.number <= each.last_number
    )


def _end_queue(cluster: Cluster, user: str, last_number: int) -> Steps[None]:
    numbers = [number for number, each in cluster.submissions.items() if each.user == user]
    for number in numbers:
        if number <= last_number and (submission := cluster.submissions.get(number)):
            with cluster.keeping(submission):
                yield from _end_jobs(cluster, submission)
    for each in cluster.revocations.values():
        if (each.name, each.last_number) == (user, last_number):
            each.unsettled = False
            cluster.changes.revocations = cluster.revocations
    cluster.queues_ending -= 1


def _end_jobs(cluster: Cluster, submission: Submission) -> Steps[None]:
    for job in submission.jobs.values():
        if job.state == "running":
            with cluster.editing(job):
                job.revoked = True
        elif not job.ended and not job.cancelled_by:
            stopping.cancel(cluster, job, f"an administrator, who revoked {submission.user}")
        if cluster.pace.due():
            yield
