"""Making an attempt of the scheduler's decision, and sending it to its nodes or its relay."""

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import has_retries_left
from taskq_broker.core.launching import (
    choose_port,
    equip_for_steps,
    launch_order,
    rendezvous_address,
    uses_of,
)
from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Attempt, Job, Placement
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room import booked
from taskq_broker.scheduler.room.placing import Spot
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.messages.features import LEASE
from taskq_protocol.slurm import hostlists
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


def _lease(cluster: Cluster, job: Job, spots: list[Spot]) -> float | None:
    """A job that could not be started again has nothing to gain from being ended."""
    lost_after = cluster.config.lost_after
    if not lost_after or not has_retries_left(cluster, job):
        return None
    honoured = all(LEASE in spot.node.report.features for spot in spots)
    return float(max(lost_after, SILENCE_SECONDS)) if honoured else None
