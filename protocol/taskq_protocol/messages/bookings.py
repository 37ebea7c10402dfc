"""Bookings: a node, or some of its GPUs, kept for a user, a project or maintenance for a time."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from taskq_protocol import limits
from taskq_protocol.messages.specs import Begin, Count, Positive

_Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
_Indices = Annotated[tuple[Count, ...], Meta(min_length=1, max_length=limits.ITEMS_A_LIST)]


class _Request(Struct, tag=True, omit_defaults=True):
    pass


class Book(_Request, kw_only=True):
    """`holder` may start with `user:` or `project:`."""

    node: _Name
    gpus: _Indices | None = None  # or else all of the node
    holder: _Name | None = None
    maintenance: bool = False
    start: Begin | None = None  # or else now
    end: Begin


class Unbook(_Request):
    id: Positive


class ListBookings(_Request):
    pass


class BookingInfo(Struct, kw_only=True):
    id: int
    node: str
    gpus: list[int] | None = None  # by index; None is the whole node, with its CPUs
    user: str | None = None
    project: str | None = None
    maintenance: bool = False
    starts_at: datetime
    ends_at: datetime
    active: bool = False
    booked_by: str
    in_the_way: dict[str, str] = {}  # id: user, for each job that may not be gone in time

    @property
    def target(self) -> str:
        return target(self.node, self.gpus)

    @property
    def holder(self) -> str:
        return holder(self.user, self.project)


class BookingList(Struct):
    bookings: list[BookingInfo]


def target(node: str, gpus: Sequence[int] | None) -> str:
    """As `book` takes it."""
    return node if gpus is None else f"{node}:{','.join(map(str, gpus))}"


def room(node: str, gpus: Sequence[int] | None) -> str:
    if gpus is None:
        return f"all of {node}"
    return f"GPU{'s' * (len(gpus) > 1)} {','.join(map(str, gpus))} of {node}"


def holder(user: str | None, project: str | None) -> str:
    """It reads on from "booked for "."""
    return user or (f"project {project}" if project else "maintenance")
