"""Bookings as `scontrol show reservation` has them."""

from taskq_cli.slurm.descriptions import Description
from taskq_cli.slurm.wording import moment, span
from taskq_protocol.messages.bookings import BookingInfo


def name_of(booking: BookingInfo) -> str:
    return f"booking_{booking.id}"


def of_booking(booking: BookingInfo) -> Description:
    flags = ["MAINT"] * booking.maintenance + ["IGNORE_JOBS", "SPEC_NODES", "MAGNETIC"]
    return [
        {
            "ReservationName": name_of(booking),
            "StartTime": moment(booking.starts_at),
            "EndTime": moment(booking.ends_at),
            "Duration": span(round((booking.ends_at - booking.starts_at).total_seconds())),
        },
        {"Nodes": booking.node, "NodeCnt": 1, "Flags": ",".join(flags)},
        {"TRES": f"gres/gpu={len(booking.gpus)}" if booking.gpus else "node=1"},
        {
            "Users": booking.user,
            "Accounts": booking.project,
            "State": "ACTIVE" if booking.active else "INACTIVE",
        },
    ]
