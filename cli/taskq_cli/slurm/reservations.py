"""Bookings as `scontrol show reservation` and `sinfo -T` have them."""

from taskq import Client
from taskq_cli.slurm.descriptions import Description
from taskq_cli.slurm.wording import moment, span
from taskq_protocol.messages.bookings import BookingInfo

NO_RESERVATIONS = "No reservations in the system"


def reservations_of(client: Client) -> list[BookingInfo]:
    return [each for node in client.nodes() for each in node.bookings]


def name_of(booking: BookingInfo) -> str:
    return f"booking_{booking.id}"


def of_booking(booking: BookingInfo) -> Description:
    flags = ["MAINT"] * booking.maintenance + ["IGNORE_JOBS", "SPEC_NODES", "MAGNETIC"]
    return [
        {
            "ReservationName": name_of(booking),
            "StartTime": moment(booking.starts_at),
            "EndTime": moment(booking.ends_at),
            "Duration": _duration(booking),
        },
        {"Nodes": booking.node, "NodeCnt": 1, "Flags": ",".join(flags)},
        {"TRES": f"gres/gpu={len(booking.gpus)}" if booking.gpus else "node=1"},
        {
            "Users": booking.user,
            "Accounts": booking.project,
            "State": _state(booking),
        },
    ]


def print_reservations(bookings: list[BookingInfo], *, header: bool) -> None:
    if not bookings:
        print(NO_RESERVATIONS)
        return
    rows = [("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST")] * header
    rows += (
        (name_of(it), _state(it), moment(it.starts_at), moment(it.ends_at), _duration(it), it.node)
        for it in bookings
    )
    width = max(len(row[0]) for row in rows)
    for name, state, start, end, duration, node in rows:
        print(f"{name:<{width}}  {state:>8}  {start:>19}  {end:>19}  {duration:>11}  {node}")


def _state(booking: BookingInfo) -> str:
    return "ACTIVE" if booking.active else "INACTIVE"


def _duration(booking: BookingInfo) -> str:
    return span(round((booking.ends_at - booking.starts_at).total_seconds()))
