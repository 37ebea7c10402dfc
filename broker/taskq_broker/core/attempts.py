"""The life of an attempt, from dispatch to its outcome."""

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.jobs import Attempt, Job, Placement
from taskq_broker.core.launching import choose_port, launch_order
from taskq_broker.core.nodes import Node
from taskq_broker.scheduler.demand import Demand
from taskq_broker.scheduler.filtering import mismatch
from taskq_protocol.attempts import Ended, HandedBack, Outcome, Started, Stop


def dispatch(cluster: Cluster, job: Job, placements: list[Placement]) -> None:
    attempt = Attempt(key=cluster.new_key(), placements=placements, dispatched_at=cluster.now.wall)
    if placements[0].allocation.gpus:
        attempt.port = choose_port(cluster.nodes[placements[0].node], attempt.key)
    with cluster.editing(job):
        job.attempts.append(attempt)
    for placement in placements:
        cluster.occupy(job, attempt, placement)
        cluster.order(placement.node, launch_order(cluster, job, attempt, placement))


def on_started(cluster: Cluster, node: Node, news: Started) -> None:
    tenant = node.tenants.get(news.key)
    if not tenant or not tenant.job or not tenant.attempt:
        return
    job, attempt = tenant.job, tenant.attempt
    placement = attempt.placement_on(node.name)
    if not placement.started:
        with cluster.editing(job):
            placement.log = news.log
            _note_start(cluster, job, attempt, placement, news.age)


def on_ended(cluster: Cluster, node: Node, news: Ended) -> None:
    if not (found := _take(cluster, node, news.key)):  # agents repeat a result until it is stored
        return
    job, attempt, placement = found
    with cluster.editing(job):
        placement.log = news.log or placement.log
        if news.duration is not None and not placement.started:
            _note_start(cluster, job, attempt, placement, news.age + news.duration)
        cluster.vacate(job, attempt, placement)
    if attempt is job.attempt:
        ended_at = max(cluster.now.wall - news.age, attempt.started_at or attempt.dispatched_at)
        _conclude(cluster, job, attempt, news.outcome, ended_at)


def on_handed_back(cluster: Cluster, node: Node, news: HandedBack) -> None:
    if not (found := _take(cluster, node, news.key)):
        return
    job, attempt, placement = found
    if placement.started:
        on_ended(cluster, node, Ended(key=news.key, outcome=Outcome("lost", news.why)))
    elif news.unfit and not _has_other_node(cluster, job, node):
        on_ended(cluster, node, Ended(key=news.key, outcome=Outcome("launch", news.why)))
    elif attempt is not job.attempt:
        with cluster.editing(job):
            cluster.vacate(job, attempt, placement)
    else:
        with cluster.editing(job):
            cluster.vacate(job, attempt, placement)
            job.attempts.pop()  # it never ran, so it does not count
            if news.unfit:
                job.unfit_nodes = {**job.unfit_nodes, node.name: news.why}
        _wait_again(cluster, job)


def cancel(cluster: Cluster, job: Job, user: str) -> None:
    """A job with processes stays as it is until they are gone."""
    with cluster.editing(job):
        job.cancelled_by = user
    if job.attempt:
        _stop(cluster, job.attempt)
    else:
        _finish_cancelled(cluster, job)


def abandon(cluster: Cluster, job: Job, why: str) -> None:
    """Gives up on the current attempt. It keeps what it holds until its node returns."""
    attempt = job.attempt
    assert attempt is not None
    _stop(cluster, attempt)
    _conclude(cluster, job, attempt, Outcome("lost", why), cluster.now.wall)


def has_retries_left(cluster: Cluster, job: Job) -> bool:
    return job.retries_used < cluster.submissions[job.number].spec.retries


def _take(cluster: Cluster, node: Node, key: str) -> tuple[Job, Attempt, Placement] | None:
    """The attempt that a node has finished with. One of which we know nothing just leaves."""
    tenant = node.tenants.get(key)
    if tenant and tenant.job and tenant.attempt:
        return tenant.job, tenant.attempt, tenant.attempt.placement_on(node.name)
    if tenant:
        node.evict(key)
        cluster.needs_pass = True
    return None


def _note_start(
    cluster: Cluster, job: Job, attempt: Attempt, placement: Placement, age: float
) -> None:
    placement.started = True
    attempt.started_at = attempt.started_at or max(cluster.now.wall - age, attempt.dispatched_at)
    if attempt is job.attempt:
        job.enter("running")
        job.started = True
        submission = cluster.submissions[job.number]
        submission.started_at = submission.started_at or attempt.started_at


def _conclude(cluster: Cluster, job: Job, attempt: Attempt, outcome: Outcome, at: float) -> None:
    if job.cancelled_by:
        outcome = Outcome("user", _cancellation(job), outcome.exit_code, outcome.signal)
    again = outcome.reason is not None and not job.cancelled_by and has_retries_left(cluster, job)
    with cluster.editing(job):
        attempt.outcome, attempt.ended_at = outcome, at
        job.retries_used += again
    if outcome.reason == "lost":
        cluster.events.append(f"job {job.id} is lost: {outcome.message}")
    if again or job.cancelled_by:
        _wait_again(cluster, job, at)
    elif outcome.reason is None:
        cluster.finish(job, "succeeded", None, None, at)
    else:
        cluster.finish(job, "failed", outcome.reason, outcome.message, at)


def _wait_again(cluster: Cluster, job: Job, at: float | None = None) -> None:
    """Returns a job without an attempt to the queue, unless it has lost its reason to run."""
    submission = cluster.submissions[job.number]
    if job.cancelled_by:
        _finish_cancelled(cluster, job, at)
    elif submission.blocks(job) and (obstacle := cluster.obstacle(submission)):
        cluster.finish(job, "cancelled", "dependency", obstacle)
    else:
        with cluster.editing(job):
            job.enter("pending")


def _finish_cancelled(cluster: Cluster, job: Job, at: float | None = None) -> None:
    cluster.finish(job, "cancelled", "user", _cancellation(job), at)


def _cancellation(job: Job) -> str:
    return f"cancelled by {job.cancelled_by}"


def _stop(cluster: Cluster, attempt: Attempt) -> None:
    for placement in attempt.placements:
        if not placement.released:
            cluster.order(placement.node, Stop(attempt.key))


def _has_other_node(cluster: Cluster, job: Job, unfit: Node) -> bool:
    demand = Demand.of(cluster.submissions[job.number], job)
    return any(node is not unfit and not mismatch(demand, node) for node in cluster.nodes.values())
