"""What nodes tell of an attempt, from its getting ready to its end.

An attempt on several nodes starts in two steps: each placement gets ready, and only then do all go.
Until that moment it can be withdrawn as if it had never been.
"""

from msgspec.structs import replace

from taskq_broker.core import batch_ranks
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import blame, conclude, first_failure
from taskq_broker.core.launching import time_to_start
from taskq_broker.core.news import sick_gpus
from taskq_broker.core.requeueing import left_after_warning
from taskq_broker.core.stopping import retire, stop, withdraw
from taskq_broker.model.jobs import Attempt, Job, Placement
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.reasons.refusing import mismatch
from taskq_broker.scheduler.relaying import named_relays, relay_objection
from taskq_protocol.messages.attempts import (
    Ended,
    Go,
    HandedBack,
    Outcome,
    Ready,
    Relayed,
    Started,
    Stop,
)
from taskq_protocol.messages.reasons import EndReason


def on_relayed(cluster: Cluster, node: Node, news: Relayed) -> None:
    if not (found := _find(node, news.key)):
        return
    job, attempt, placement = found
    node.words[news.key] = news
    if news.remote_id and news.remote_id != attempt.remote_id:
        with cluster.editing(job):
            attempt.remote_id = news.remote_id
    if news.outcome and attempt.committed and attempt is job.attempt and not placement.outcome:
        with cluster.editing(job):
            placement.outcome = news.outcome
        # Other ranks, and a service's users, must not wait for an epilog to learn of its end.
        if len(attempt.placements) > 1 or attempt.service_port:
            ended = Ended(key=news.key, outcome=news.outcome, age=news.age)
            _pass_on_end(cluster, job, attempt, placement, ended)


def on_ready(cluster: Cluster, node: Node, news: Ready) -> None:
    if not (found := _find(node, news.key)):
        cluster.order(node.name, Stop(news.key))  # no Go will ever come for it
        return
    job, attempt, placement = found
    if attempt is not job.attempt or job.stopping or attempt.committed:
        return
    if time_to_start(cluster, job, attempt) < 0:
        withdraw(cluster, job)
        return
    with cluster.editing(job):
        placement.ready = True
    if attempt.committed:
        for each in attempt.placements:
            cluster.order(each.node, Go(attempt.key))


def on_started(cluster: Cluster, node: Node, news: Started) -> None:
    if not (found := _find(node, news.key)):
        return
    job, attempt, placement = found
    if not placement.started or (news.log and not placement.log):
        with cluster.editing(job):
            placement.log = news.log
            _note_start(cluster, job, attempt, placement, news.age)
        cluster.scheduler.node_changed(node.name)


def on_ended(cluster: Cluster, node: Node, news: Ended) -> None:
    if not (found := _take(cluster, node, news.key)):  # agents repeat a result until it is stored
        return
    job, attempt, placement = found
    if placement.outcome:  # heard before the epilog, during which the node may have lost it
        news = replace(news, outcome=placement.outcome)
    _note_streak(cluster, job, node, news.duration)
    # One rank's failure spreads to the rest, and a job that has requeued itself may just leave.
    is_first = attempt.failure in (None, blame(attempt, placement, news.outcome))
    if placement.allocation.gpus and is_first and not attempt.requeued_by:
        sick_gpus.weigh(cluster, job, placement, news)
    with cluster.editing(job):
        placement.log, placement.outcome = news.log or placement.log, news.outcome
        measured = node.measured.get(news.key)
        placement.consumption = news.consumption or (measured.consumption if measured else None)
        if news.written:
            attempt.add_result(placement, news.written)
        if news.duration is not None and not placement.started:
            _note_start(cluster, job, attempt, placement, news.age + news.duration)
        cluster.vacate(job, attempt, placement)
    if attempt is not job.attempt:
        return
    if not attempt.committed and not attempt.failure and news.outcome.reason != EndReason.LAUNCH:
        withdraw(cluster, job)
        return
    _pass_on_end(cluster, job, attempt, placement, news)
    if all(each.released for each in attempt.placements):
        ended_at = max(cluster.now.wall - news.age, attempt.started_at or attempt.dispatched_at)
        failure = first_failure(attempt)
        if attempt.services and failure and failure.reason in (EndReason.EXIT, EndReason.SIGNAL):
            cluster.services.failed_at[job.id] = cluster.now.monotonic
        else:
            conclude(
                cluster, job, failure or batch_ranks.success(attempt) or news.outcome, ended_at
            )


def on_handed_back(cluster: Cluster, node: Node, news: HandedBack) -> None:
    if not (found := _take(cluster, node, news.key)):
        return
    job, attempt, placement = found
    _note_streak(cluster, job, node, None)
    others_may_run = len(attempt.placements) > 1 and attempt.committed
    if placement.started or others_may_run or attempt.failure or attempt is not job.attempt:
        outcome = Outcome(EndReason.STOPPED if job.stopping else EndReason.LOST, news.why)
        on_ended(cluster, node, Ended(key=news.key, outcome=outcome))
    elif news.unfit and not _has_other_nodes(cluster, job, node):
        on_ended(cluster, node, Ended(key=news.key, outcome=Outcome(EndReason.LAUNCH, news.why)))
    else:
        with cluster.editing(job):
            cluster.vacate(job, attempt, placement)
            if news.unfit:
                job.unfit_nodes = {**job.unfit_nodes, node.name: news.why}
        withdraw(cluster, job)


def _pass_on_end(
    cluster: Cluster, job: Job, attempt: Attempt, placement: Placement, news: Ended
) -> None:
    """To the attempt's other placements. To hear of one end twice changes nothing."""
    if attempt.is_batch_on_several and attempt.committed:
        if batch_ranks.note_end(cluster, job, attempt, placement, news):
            stop(cluster, attempt)
    # After a warning the other ranks are saving too, and their time is nearly up.
    elif news.outcome.reason and not attempt.failure and not left_after_warning(news.outcome):
        with cluster.editing(job):
            attempt.failure = blame(attempt, placement, news.outcome)
        stop(cluster, attempt)
    elif (
        attempt.service_port
        and placement is attempt.placements[0]
        and not (news.outcome.reason or job.stopping)
    ):
        retire(cluster, job, attempt)


def _find(node: Node, key: str) -> tuple[Job, Attempt, Placement] | None:
    tenant = node.tenants.get(key)
    if tenant and tenant.job and tenant.attempt:
        return tenant.job, tenant.attempt, tenant.attempt.placement_on(node.name)
    return None


def _take(cluster: Cluster, node: Node, key: str) -> tuple[Job, Attempt, Placement] | None:
    """The attempt that a node has finished with. One of which we know nothing just leaves."""
    found = _find(node, key)
    if not found and key in node.tenants:
        node.evict(key)
        cluster.scheduler.node_changed(node.name)
    return found


def _note_start(
    cluster: Cluster, job: Job, attempt: Attempt, placement: Placement, age: float
) -> None:
    placement.started = True
    attempt.started_at = attempt.started_at or max(cluster.now.wall - age, attempt.dispatched_at)
    if attempt is job.attempt:
        job.enter("running")
        job.started = True
        if attempt.ahead and not placement.may_have_run:
            job.held = False  # its turn came before the hold could take it
        submission = cluster.submissions[job.number]
        submission.started_at = submission.started_at or attempt.started_at


def _note_streak(cluster: Cluster, job: Job, node: Node, seconds: float | None) -> None:
    cluster.scheduler.streak.note(cluster.demand_of(job), node, seconds)


def _has_other_nodes(cluster: Cluster, job: Job, unfit: Node) -> bool:
    demand = cluster.submissions[job.number].unbarred_demand_of(job)
    relays = (relay for relay in named_relays(cluster, demand) if relay is not unfit)
    if not all(relay_objection(demand, relay) for relay in relays):
        return True
    elsewhere = demand._replace(unfit_nodes=(*demand.unfit_nodes, (unfit.name, "")))
    is_paired = demand.needs or demand.service is not None
    if is_paired and not cluster.scheduler.deadlocks.is_possible(elsewhere):
        return False
    others = (node for node in cluster.nodes.values() if node is not unfit)
    return sum(not mismatch(cluster.scheduler, demand, node) for node in others) >= demand.nodes
