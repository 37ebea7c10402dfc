"""Keeping a node, or some of its GPUs, for someone for a time."""

import re
from datetime import UTC, date, datetime

from taskq.client.base import ClientBase
from taskq.text import wire_text
from taskq.values import Duration, whole_number
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages import bookings, features
from taskq_protocol.messages.administration import Done
from taskq_protocol.messages.bookings import BookingInfo
from taskq_protocol.messages.specs import Begin
from taskq_protocol.values.lookalikes import plain

_TARGETS = "name a node, or GPUs of it by index: gpu1, gpu1:0, gpu1:0,1 or gpu1:0-3"


class Booking(ClientBase):
    def book(
        self,
        target: str,
        *,
        until: date | Duration,
        from_: date | Duration | None = None,
        for_: str | None = None,
        maintenance: bool = False,
    ) -> BookingInfo:
        """Keeps `NODE` or `NODE:GPUS` for a user or a project, or with `maintenance` for nobody.

        A time is a date and time, or a duration from now. Others' jobs start there only if they
        will be gone in time. Those that run already go on, and are in the result's `in_the_way`.
        """
        node, gpus = _read_target(target)
        request = bookings.Book(
            node=node,
            gpus=gpus,
            holder=None if for_ is None else _name("--for", for_),
            maintenance=bool(maintenance),
            start=None if from_ is None else _moment("--from", from_),
            end=_moment("--until", until),
        )
        self._connection.require(features.BOOKINGS)
        return self._connection.call(request, BookingInfo)

    def bookings(self) -> list[BookingInfo]:
        """Those that are in force or to come, the earliest first."""
        self._connection.require(features.BOOKINGS)
        return self._ask(bookings.ListBookings(), bookings.BookingList).bookings

    def unbook(self, booking: BookingInfo | int | str) -> str:
        """Ends it at once, and returns what was done. It stops no job."""
        id = booking.id if isinstance(booking, BookingInfo) else booking
        request = bookings.Unbook(whole_number("a booking's id", id, least=1))
        self._connection.require(features.BOOKINGS)
        return self._connection.call(request, Done).message


def _moment(option: str, given: date | Duration) -> Begin:
    from taskq import times
    from taskq.submit.option_readers import begin

    times.refuse_ambiguity(option, given)
    if option == "--until" and (end := times.future(option, given)) <= datetime.now(UTC):
        raise InvalidInput(f"--until: {end.astimezone():%Y-%m-%d %H:%M} is not in the future")
    return begin(option, given)


def _name(what: str, given: str) -> str:
    name = plain(wire_text(what, given))
    if not 0 < len(name) <= limits.NAME_LENGTH:
        raise InvalidInput(f"{what} takes a name of 1 to {limits.NAME_LENGTH} characters")
    return name


def _read_target(target: str) -> tuple[str, tuple[int, ...] | None]:
    node, colon, listed = plain(wire_text("the node", target)).partition(":")
    if "," in node:
        raise InvalidInput("a booking is of one node", "book each by itself")
    indices: set[int] = set()
    for part in listed.split(",") if colon else ():
        found = re.fullmatch("([0-9]{1,3})(?:-([0-9]{1,3}))?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise InvalidInput(f"{listed!r} does not name GPUs", _TARGETS)
        indices.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return _name("NODE", node), tuple(sorted(indices)) if colon else None
