"""The life of an attempt, from dispatch to its end.

An attempt on several nodes starts in two steps: each placement gets ready, and only then do all go.
Until that moment it can be withdrawn as if it had never been.
"""

from taskq_broker.core import batch_ranks, sick_gpus
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import (
    blame,
    conclude,
    first_failure,
    has_retries_left,
    wait_again,
)
from taskq_broker.core.launching import (
    choose_port,
    equip_for_steps,
    launch_order,
    rendezvous_address,
    time_to_start,
    uses_of,
)
from taskq_broker.core.requeueing import left_after_warning
from taskq_broker.model.bookings import Booking
from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Attempt, Job, Placement
from taskq_broker.model.nodes import Node, Tenant
from taskq_broker.scheduler import booked
from taskq_broker.scheduler.placing import Spot
from taskq_broker.scheduler.refusing import mismatch
from taskq_broker.scheduler.relaying import named_relays, relay_objection
from taskq_protocol.messages.attempts import (
    Allocation,
    Ended,
    Go,
    HandedBack,
    Outcome,
    Ready,
    Relayed,
    Started,
    Stop,
)
from taskq_protocol.messages.features import LEASE
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.slurm import hostlists
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire.sessions import SILENCE_SECONDS


def dispatch(cluster: Cluster, job: Job, demand: Demand, spots: list[Spot]) -> None:
    if len(spots) > 1 and cluster.spec_of(job).batch:
        # Programs that sort Slurm's list of nodes still take the first for rank 0.
        spots = sorted(spots, key=lambda spot: hostlists.sort_key(spot.node.name))
    attempt = Attempt(
        key=cluster.new_key(),
        placements=[_placement(demand, spot) for spot in spots],
        gpus=float(sum(spot.gpu_count(demand) for spot in spots)),
        grace=demand.grace,
        lease=_lease(cluster, job, spots),
        preemptible=demand.preemptible,
        ahead=spots[0].ahead,
        dispatched_at=cluster.now.wall,
    )
    if cluster.bookings.nodes and not demand.preemptible:
        ahead = (each for spot in spots for each in booked.ahead_of(demand, spot, cluster.now.wall))
        attempt.before_bookings = tuple(each.id for each in ahead)
    if demand.gpus or cluster.spec_of(job).nodes:
        attempt.port = choose_port(spots[0].node, attempt.key)
        attempt.address = rendezvous_address([spot.node for spot in spots], cluster.host)
    if demand.service is not None:
        attempt.service_port = choose_port(spots[0].node, attempt.key, but=[attempt.port])
    if cluster.spec_of(job).batch:
        equip_for_steps(cluster, attempt, [spot.node for spot in spots])
    if demand.needs:
        attempt.services = uses_of(cluster, demand.needs, [spot.node for spot in spots])
    _launch(cluster, job, attempt)


def dispatch_to_relay(cluster: Cluster, job: Job, demand: Demand, relay: Node) -> None:
    assert relay.boot is not None
    allocation = Allocation(resources=demand.resources)
    attempt = Attempt(
        key=cluster.new_key(),
        placements=[Placement(node=relay.name, boot=relay.boot, allocation=allocation)],
        relayed=True,
        dispatched_at=cluster.now.wall,
    )
    _launch(cluster, job, attempt)


def on_relayed(cluster: Cluster, node: Node, news: Relayed) -> None:
    if not (found := _find(node, news.key)):
        return
    job, attempt, placement = found
    node.words[news.key] = news
    if news.remote_id and news.remote_id != attempt.remote_id:
        with cluster.editing(job):
            attempt.remote_id = news.remote_id
    # Other ranks, and a service's users, must not wait for an epilog to learn of its end.
    matters = attempt.committed and (len(attempt.placements) > 1 or attempt.service_port)
    if news.outcome and matters and attempt is job.attempt and not placement.outcome:
        with cluster.editing(job):
            placement.outcome = news.outcome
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
        cluster.scheduler.node_changed(node.name)  # its time limit now has an end


def on_ended(cluster: Cluster, node: Node, news: Ended) -> None:
    if not (found := _take(cluster, node, news.key)):  # agents repeat a result until it is stored
        return
    job, attempt, placement = found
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


def cancel(
    cluster: Cluster, job: Job, user: str, *, waste: str | None = None, kill: bool = False
) -> None:
    """A job with processes stays as it is until they are gone."""
    with cluster.editing(job):
        job.cancelled_by, job.waste = user, job.waste or waste
        if job.attempt and (kill or user != cluster.submissions[job.number].user):
            _shorten_grace(job.attempt, 0 if kill else cluster.config.max_grace)
    if job.attempt:
        stop(cluster, job.attempt)
    else:
        wait_again(cluster, job)


def preempt(cluster: Cluster, victim: Tenant, for_job: Job) -> None:
    """One that is on its way out already is only hurried."""
    _, job, attempt = victim
    if job and attempt and attempt.shortened_grace is None:
        give_way(cluster, job, attempt, for_job.id)


def give_way(cluster: Cluster, job: Job, attempt: Attempt, to: JobId) -> None:
    with cluster.editing(job):
        if attempt is job.attempt and not job.stopping:
            attempt.preempted_for = str(to)
        _shorten_grace(attempt, cluster.config.max_grace)
    stop(cluster, attempt)


def leave_booking(cluster: Cluster, job: Job, attempt: Attempt, booking: Booking) -> None:
    with cluster.editing(job):
        attempt.for_booking = booking.id
        if attempt.preemptible:
            _shorten_grace(attempt, booking.max_grace)
    stop(cluster, attempt)


def retire(cluster: Cluster, job: Job, attempt: Attempt) -> None:
    """Stops what is left of a service that has done its work."""
    if not all(each.released for each in attempt.placements):
        with cluster.editing(job):
            attempt.retired = True
        stop(cluster, attempt)


def withdraw(cluster: Cluster, job: Job) -> None:
    """Takes back an attempt that cannot have started anywhere, so it does not count."""
    with cluster.editing(job):
        attempt = job.attempts.pop()
        if not all(each.released for each in attempt.placements):
            job.withdrawn.append(attempt)
    stop(cluster, attempt)
    wait_again(cluster, job)


def abandon(cluster: Cluster, job: Job, why: str, *, by_hand: bool = False) -> None:
    """Gives up on the current attempt. It keeps what it holds until its nodes let go.

    One that is given up `by_hand` has another attempt, whatever its retries.
    """
    attempt = job.attempt
    assert attempt is not None
    stop(cluster, attempt)
    outcome = attempt.failure or batch_ranks.success(attempt) or Outcome(EndReason.LOST, why)
    conclude(cluster, job, outcome, cluster.now.wall, by_hand=by_hand)


def stop_order(attempt: Attempt) -> Stop:
    return Stop(attempt.key, attempt.shortened_grace)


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
        retire(cluster, job, attempt)  # the server has gone, and its workers would wait for ever


def _lease(cluster: Cluster, job: Job, spots: list[Spot]) -> float | None:
    """A job that could not be started again has nothing to gain from being ended."""
    lost_after = cluster.config.lost_after
    if not lost_after or not has_retries_left(cluster, job):
        return None
    honoured = all(LEASE in spot.node.report.features for spot in spots)
    return float(max(lost_after, SILENCE_SECONDS)) if honoured else None


def _shorten_grace(attempt: Attempt, most: float) -> None:
    if attempt.shortened_grace is None or most < attempt.shortened_grace:
        attempt.shortened_grace = float(most)


def _launch(cluster: Cluster, job: Job, attempt: Attempt) -> None:
    with cluster.editing(job):
        job.attempts.append(attempt)
    for placement in attempt.placements:
        cluster.occupy(job, attempt, placement)
        cluster.order(placement.node, launch_order(cluster, job, attempt, placement))


def _placement(demand: Demand, spot: Spot) -> Placement:
    assert spot.node.boot is not None
    return Placement(
        node=spot.node.name,
        boot=spot.node.boot,
        allocation=spot.allocation(demand),
        gpu_indices=tuple(spot.node.report.gpus[position].index for position in spot.gpus),
    )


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
    cluster.scheduler.streak.note(cluster.submissions[job.number].demand_of(job), node, seconds)


def stop(cluster: Cluster, attempt: Attempt) -> None:
    for placement in attempt.placements:
        if not placement.released:
            cluster.order(placement.node, stop_order(attempt))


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
