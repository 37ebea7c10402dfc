"""The ways in which the broker ends an attempt, or takes one back."""

from taskq_broker.core import batch_ranks
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.concluding import conclude, first_failure, wait_again
from taskq_broker.model.bookings import Booking
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.nodes import Tenant
from taskq_protocol.messages.attempts import Outcome, Stop
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.ids import JobId


def cancel(
    cluster: Cluster,
    job: Job,
    by: str,
    *,
    is_own: bool = False,
    waste: str | None = None,
    kill: bool = False,
) -> None:
    """A job with processes stays as it is until they are gone."""
    with cluster.editing(job):
        job.cancelled_by, job.waste = by, job.waste or waste
        if job.attempt and (kill or not is_own):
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
    outcome = attempt.failure or batch_ranks.success(attempt)
    if not outcome and attempt.has_ended_everywhere:
        outcome = first_failure(attempt) or attempt.placements[0].outcome
    outcome = outcome or Outcome(EndReason.LOST, why)
    conclude(cluster, job, outcome, cluster.now.wall, by_hand=by_hand)


def stop(cluster: Cluster, attempt: Attempt) -> None:
    for placement in attempt.placements:
        if not placement.released:
            cluster.order(placement.node, stop_order(attempt))


def stop_order(attempt: Attempt) -> Stop:
    return Stop(attempt.key, attempt.shortened_grace)


def _shorten_grace(attempt: Attempt, most: float) -> None:
    if attempt.shortened_grace is None or most < attempt.shortened_grace:
        attempt.shortened_grace = float(most)
