"""Bookings in words, with times in this machine's zone."""

from datetime import datetime

from taskq_protocol.messages.bookings import BookingInfo, room
from taskq_protocol.values.units import first_few, format_duration

_JOBS_NAMED = 8


def local_time(moment: datetime) -> str:
    """With its zone, which may differ at the two ends of a booking."""
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}"


def length(booking: BookingInfo) -> str:
    return format_duration((booking.ends_at - booking.starts_at).total_seconds())


def period(booking: BookingInfo) -> str:
    until = f"until {local_time(booking.ends_at)}"
    return until if booking.active else f"from {local_time(booking.starts_at)} {until}"


def confirmation(booking: BookingInfo) -> str:
    when = f"from now {period(booking)}" if booking.active else period(booking)
    what = room(booking.node, booking.gpus)
    return f"booked {what} for {booking.holder}, {when} ({length(booking)})"


def on_its_node(booking: BookingInfo) -> str:
    what = room(booking.node, booking.gpus).removesuffix(f" of {booking.node}")
    what = "the whole node" if booking.gpus is None else what
    text = f"booking {booking.id}: {what} for {booking.holder}, {period(booking)}"
    return f"{text}; in the way: {jobs_in_the_way(booking)}" if booking.in_the_way else text


def jobs_in_the_way(booking: BookingInfo) -> str:
    jobs = [f"job {id} ({user})" for id, user in booking.in_the_way.items()]
    return first_few(jobs, _JOBS_NAMED)
