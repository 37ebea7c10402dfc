"""Keeping a submission's `Circumstances`, which its jobs' demands are made from, up to date."""

from contextlib import AbstractContextManager
from math import inf

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.submissions import Submission
from taskq_broker.model.suspects import exclusions
from taskq_protocol.messages.specs import GpuExclusion

# A job that comes later than this after its like failed on a GPU may well have been mended.
_SAME_BATCH_SECONDS = 5.0


def confine(cluster: Cluster, submission: Submission) -> None:
    """A node's word must not be enough to run a privileged job beside the broker."""
    voucher = submission.template.vouched_by
    is_doubted = voucher and cluster.is_privileged(submission.user)
    submission.adjust(doubted=voucher if is_doubted else None)


def confine_anew(cluster: Cluster) -> None:
    """What a node queued for a new administrator may no longer run beside the broker."""
    for submission in (each for each in cluster.submissions.values() if each.template.vouched_by):
        with _out_of_the_queue(cluster, submission):
            confine(cluster, submission)


def regroup(
    cluster: Cluster, submission: Submission, keeps: frozenset[int], beside: tuple[str, ...]
) -> None:
    """Services have changed what its jobs demand."""
    with _out_of_the_queue(cluster, submission):
        submission.adjust(keeps=keeps, beside=beside)
    cluster.services.changed[submission.number] = submission
    cluster.scheduler.reconsider()


def bar_anew(cluster: Cluster, submission: Submission) -> None:
    """The GPUs or nodes that are barred to its work have changed."""
    with _out_of_the_queue(cluster, submission):
        bars = cluster.bars.on(submission.user, submission.number)
        submission.adjust(shunned=_barred_gpus(cluster, submission), bars=bars)
    cluster.scheduler.needs_pass = True


def apply_experience(cluster: Cluster, submission: Submission) -> None:
    submission.adjust(
        shunned=_barred_gpus(cluster, submission, cluster.now.monotonic - _SAME_BATCH_SECONDS),
        bars=cluster.bars.on(submission.user, submission.number),
        is_familiar=cluster.scheduler.run_times.knows(submission),
    )


def _barred_gpus(
    cluster: Cluster, submission: Submission, since: float = -inf
) -> tuple[GpuExclusion, ...]:
    if not cluster.suspects.closed:
        return ()
    closed = (each for each in cluster.suspects.closed.values() if each.since >= since)
    return exclusions(
        (each.gpu for each in closed if submission.work in each.barred), cluster.nodes
    )


def _out_of_the_queue(cluster: Cluster, submission: Submission) -> AbstractContextManager[None]:
    waiting = [job for job in submission.jobs.values() if job.waiting]
    return cluster.scheduler.backlog.without(submission, waiting)
