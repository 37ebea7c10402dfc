"""The table of `taskq bookings`."""

from rich.text import Text

from taskq_cli.drawing.booking_phrases import jobs_in_the_way, local_time
from taskq_cli.drawing.table import Column, table, wrapped
from taskq_cli.drawing.terminal import cell
from taskq_protocol.messages.bookings import BookingInfo

_COLUMNS = [Column("ID"), Column("WHERE"), Column("FOR"), Column("FROM"), Column("UNTIL")]


def booking_table(bookings: list[BookingInfo]) -> list[Text]:
    heading, *rows = table(_COLUMNS, [_row(each) for each in bookings])
    lines = [heading]
    for booking, row in zip(bookings, rows, strict=True):
        lines.append(row)
        if booking.in_the_way:
            warning = f"in the way: {jobs_in_the_way(booking)}"
            lines.append(wrapped(cell(warning, "yellow"), lead="  ! "))
    return lines


def _row(booking: BookingInfo) -> list[Text]:
    return [
        cell(str(booking.id), "bold"),
        cell(booking.target),
        cell(booking.holder),
        cell("now", "cyan") if booking.active else cell(local_time(booking.starts_at)),
        cell(local_time(booking.ends_at)),
    ]
