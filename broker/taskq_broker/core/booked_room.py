"""Keeping bookings true as time passes: telling the scheduler of them, and clearing their room."""

from collections.abc import Iterator
from math import inf

from msgspec.structs import replace

from taskq_broker.core import stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.bookings import Booking
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.scheduler.reasons.booking_wording import describe
from taskq_broker.scheduler.room import booked
from taskq_protocol.errors import Refused
from taskq_protocol.values.units import format_duration

_CLEARING_SECONDS = 0.5
_FORGOTTEN_AFTER_SECONDS = 60.0


def put(cluster: Cluster, booking: Booking) -> None:
    cluster.bookings[booking.id] = cluster.changes.bookings[booking.id] = booking
    _note_change(cluster)


def drop(cluster: Cluster, booking: Booking) -> None:
    del cluster.bookings[booking.id]
    cluster.changes.bookings[booking.id] = None
    _note_change(cluster)


def drop_those_of(cluster: Cluster, *, node: str | None = None, user: str | None = None) -> None:
    """It has been revoked."""
    for booking in list(cluster.bookings.values()):
        if booking.node == node or (user and booking.user == user):
            drop(cluster, booking)


def tend(cluster: Cluster) -> None:
    """Before each pass."""
    bookings = cluster.bookings
    if cluster.now.wall >= bookings.next_change:
        _tell_nodes(cluster)
    if bookings and cluster.now.monotonic >= bookings.next_clearing:
        bookings.next_clearing = cluster.now.monotonic + _CLEARING_SECONDS
        for booking in list(bookings.values()):
            if booking.end > cluster.now.wall:
                _clear(cluster, booking)
            elif cluster.clock.now > booking.steady_end + _FORGOTTEN_AFTER_SECONDS:
                drop(cluster, booking)


def follow_jump(cluster: Cluster, seconds: float) -> None:
    """A duration keeps its length, and a time of day stays what the clock must read."""
    for booking in list(cluster.bookings.values()):
        for job, attempt in _guests(cluster, booking):
            if attempt.before_bookings and attempt.started_at and not booking.start_moves:
                with cluster.editing(job):  # if it is late now, that is not its doing
                    attempt.before_bookings = ()
        start = booking.start + seconds * booking.start_moves
        put(cluster, replace(booking, start=start, end=booking.end + seconds * booking.end_moves))


def in_the_way(cluster: Cluster, booking: Booking) -> list[Job]:
    """The jobs that nothing will stop, and that may not be gone in time."""
    node, now = cluster.nodes[booking.node], cluster.now.wall
    return [
        job
        for job, attempt in _guests(cluster, booking)
        if not (attempt.preemptible or job.stopping or booking.id in attempt.before_bookings)
        and not booked.is_gone_in_time(booking, node, attempt.key, now)
    ]


def is_lent(cluster: Cluster, booking: Booking) -> bool:
    return any(attempt.preemptible for _, attempt in _guests(cluster, booking))


def check_time_limit(cluster: Cluster, job: Job, limit: float | None) -> None:
    """A job that is under way gets no more time in another's booking."""
    attempt, now = job.attempt, cluster.now.wall
    if not (cluster.bookings and attempt and limit) or attempt.preemptible:
        return
    if limit <= (job.time_limit or inf):
        return
    demand, started = cluster.demand_of(job), attempt.started_at or now
    places = {each.node: each.gpu_indices for each in attempt.placements if not each.released}
    for booking in cluster.bookings.unfinished(now):
        is_there = booking.node in places and booking.covers(places[booking.node])
        if not is_there or booking.is_for(demand):
            continue
        node = cluster.nodes[booking.node]
        most = booked.last_stop(booking, node, attempt.grace, preemptible=False) - started
        if limit > most:
            fits = most >= (job.time_limit or 0) + 1
            raise Refused(
                f"it would not be gone in time: {describe(booking, now)}",
                f"its --time can be under {format_duration(most)}" if fits else None,
            )


def _note_change(cluster: Cluster) -> None:
    cluster.bookings.next_change = cluster.bookings.next_clearing = -inf


def _tell_nodes(cluster: Cluster) -> None:
    bookings, now = cluster.bookings, cluster.now.wall
    by_node: dict[str, list[Booking]] = {}
    for booking in bookings.unfinished(now):
        by_node.setdefault(booking.node, []).append(booking)
    bookings.next_change = inf
    for name in sorted((bookings.nodes | by_node.keys()) & cluster.nodes.keys()):
        node, its = cluster.nodes[name], tuple(by_node.get(name, ()))
        moments = [moment for each in its for moment in (each.start, each.lends_from, each.end)]
        if its != node.bookings or any(bookings.told_at < moment <= now for moment in moments):
            node.bookings = its
            cluster.scheduler.node_changed(name)
        bookings.next_change = min([bookings.next_change, *(it for it in moments if it > now)])
    bookings.nodes, bookings.told_at = set(by_node), now


def _clear(cluster: Cluster, booking: Booking) -> None:
    """Stops preemptible jobs, and any that was let in ahead of it and then started late."""
    node, now = cluster.nodes[booking.node], cluster.now.wall
    for job, attempt in _guests(cluster, booking):
        due = booked.last_stop(booking, node, attempt.grace, preemptible=attempt.preemptible)
        if now < due or attempt.for_booking:
            continue
        if attempt.preemptible:
            must_go = booking.is_maintenance or (
                booking.kept_clear > 0 and attempt.dispatched_at < booking.lends_from
            )
        else:
            must_go = booking.id in attempt.before_bookings
        ends_by_itself = attempt.started_at and booked.is_gone_in_time(
            booking, node, attempt.key, now
        )
        if must_go and not ends_by_itself:
            stopping.leave_booking(cluster, job, attempt, booking)


def _guests(cluster: Cluster, booking: Booking) -> Iterator[tuple[Job, Attempt]]:
    """Others' attempts in its room."""
    for _, job, attempt in list(cluster.nodes[booking.node].tenants.values()):
        if job and attempt and attempt is job.attempt:
            is_there = booking.covers(attempt.placement_on(booking.node).gpu_indices)
            if is_there and not booking.is_for(cluster.demand_of(job)):
                yield job, attempt
