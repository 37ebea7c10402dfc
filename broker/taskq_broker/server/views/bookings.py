"""Bookings as clients are shown them. All of it is public, as who runs where is."""

from taskq_broker.core.booked_room import in_the_way
from taskq_broker.core.cluster import Cluster
from taskq_broker.model.bookings import Booking
from taskq_protocol.messages.bookings import BookingInfo, BookingList
from taskq_protocol.values.moments import moment


def booking_list(cluster: Cluster) -> BookingList:
    unfinished = cluster.bookings.unfinished(cluster.now.wall)
    return BookingList([booking_view(cluster, each) for each in unfinished])


def booking_view(cluster: Cluster, booking: Booking) -> BookingInfo:
    jobs = in_the_way(cluster, booking)
    return BookingInfo(
        id=booking.id,
        node=booking.node,
        gpus=None if booking.gpus is None else list(booking.gpus),
        user=booking.user,
        project=booking.project,
        maintenance=booking.is_maintenance,
        starts_at=moment(booking.start),
        ends_at=moment(booking.end),
        active=booking.start <= cluster.now.wall,
        booked_by=booking.by,
        in_the_way={str(job.id): cluster.submissions[job.number].user for job in jobs},
    )
