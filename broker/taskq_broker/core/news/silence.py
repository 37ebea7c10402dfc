"""What becomes of the attempts on a silent node, and of a success that it brings back.

Silence does not tell a dead node from one that is cut off and works on. So no job starts again
until its attempt there is known to be over: from the node, from its lease, or on someone's word.
"""

from taskq_broker.core import blocking, stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import LATE_SUCCESS
from taskq_broker.core.followers import Followers
from taskq_broker.core.news import attempts
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.nodes import Node
from taskq_protocol.messages.attempts import HandedBack
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.units import format_duration
from taskq_protocol.wire.sessions import SILENCE_SECONDS

# A lease runs from when a message was sent, and silence from the start of the round that read it.
LEASE_MARGIN_SECONDS = 3.0


def on_silence(cluster: Cluster, node: Node) -> None:
    take_back_undelivered(cluster, node)
    silence = cluster.now.monotonic - node.heard_at
    if silence < SILENCE_SECONDS:
        return
    if node.name in cluster.scheduler.plan.touched_nodes:  # it may be time to look elsewhere
        cluster.scheduler.node_changed(node.name)
    why = f"{node.shown_name} has been silent for {format_duration(silence)}"
    for _, job, attempt in list(node.tenants.values()):
        if job is None or attempt is None:
            continue
        placement = attempt.placement_on(node.name)
        if attempt.lease and silence >= attempt.lease + LEASE_MARGIN_SECONDS and not placement.gone:
            with cluster.editing(job):
                placement.gone = True
        if attempt is not job.attempt:
            continue
        if not attempt.committed and not attempt.failure:
            stopping.withdraw(cluster, job)
        elif job.cancelled_by or attempt.failure or attempt.script_succeeded or placement.gone:
            stopping.abandon(cluster, job, why)


def take_back_undelivered(cluster: Cluster, node: Node) -> None:
    while node.undelivered:
        news = HandedBack(node.undelivered.pop(), "it never arrived")
        attempts.on_handed_back(cluster, node, news)


def honour_late_success(cluster: Cluster, job: Job, attempt: Attempt) -> None:
    """If an attempt that was given up for lost has succeeded after all, so has its job.

    A later attempt that is under way runs to its end, since it may be rewriting the results.
    """
    ends = [placement.outcome for placement in attempt.placements]
    lost = attempt.outcome and attempt.outcome.reason == EndReason.LOST
    if not lost or not all(end and end.reason is None for end in ends):
        return
    has_failed = job.state == "failed"
    with cluster.editing(job):
        attempt.outcome = ends[0]
        job.late_success = job.attempt is not None
        if has_failed:
            job.enter("pending")
    if job.waiting:
        cluster.finish(job, "succeeded", None, LATE_SUCCESS)
    if has_failed:
        blocking.begin(cluster, Followers(cluster).follow([job.number]))
