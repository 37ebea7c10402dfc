"""Keeping what is under way true when the wall clock jumps. What has ended keeps its times."""

from taskq_broker.core import beginning, booked_room
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.jobs import Attempt
from taskq_broker.model.nodes import Node
from taskq_protocol.host.clock import Jump
from taskq_protocol.messages.attempts import Ended, Progress, Started

# News takes a moment to arrive, and ranks do not start at quite the same time.
_SAME_START_SECONDS = 60.0


def on_jump(cluster: Cluster, jump: Jump) -> None:
    """Attempts and invitations move with the clock, so that their ages stay as they were."""
    cluster.changes.clock = cluster.clock
    cluster.scheduler.fair_share.skew = cluster.clock.skew
    step = jump.seconds - jump.downtime
    for job in cluster.jobs_on_nodes():
        if attempt := job.attempt:
            with cluster.editing(job):
                undone = min(attempt.downtime, max(0.0, -step))
                attempt.downtime += jump.downtime - undone
                _move(attempt, step + undone)
    beginning.follow_jump(cluster, step)
    booked_room.follow_jump(cluster, step)
    if (reservation := cluster.scheduler.plan.reservation) and reservation.turn is not None:
        reservation.turn += step
    for user in cluster.scheduler.run_times.misled_at:
        cluster.scheduler.run_times.misled_at[user] += step
    for name in cluster.nodes:
        cluster.scheduler.node_changed(name)
    for key, member in cluster.members.items():
        if member.expires_at is not None:
            member.expires_at += step
            cluster.changes.members[key] = member


def on_progress(cluster: Cluster, node: Node, news: Progress) -> None:
    """A node knows how long an attempt has run, whatever the broker's clock did meanwhile."""
    tenant = node.tenants.get(news.key)
    if not (tenant and tenant.job and (attempt := tenant.attempt) and attempt.downtime):
        return
    if isinstance(news, Started):
        age = news.age
    elif isinstance(news, Ended) and news.duration is not None:
        age = news.age + news.duration
    else:
        return
    with cluster.editing(tenant.job):
        attempt.downtime = 0.0
        error = cluster.now.wall - age - (attempt.started_at or attempt.dispatched_at)
        if attempt.started_at and abs(error) > _SAME_START_SECONDS:
            _move(attempt, error)


def _move(attempt: Attempt, seconds: float) -> None:
    attempt.dispatched_at += seconds
    if attempt.started_at is not None:
        attempt.started_at += seconds
