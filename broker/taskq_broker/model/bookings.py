"""Bookings. The ledger stores them as they are: add fields, and change none."""

from collections.abc import Iterable
from math import inf

from msgspec import Struct

from taskq_broker.model.demand import Demand
from taskq_protocol.messages import bookings as wording


class Booking(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """With neither a user nor a project, it is for maintenance."""

    id: int
    node: str
    gpus: tuple[int, ...] | None = None  # by index; None is the whole node
    user: str | None = None
    project: str | None = None
    by: str
    start: float
    end: float
    # A time that was given as a duration moves when the clock is set, and so keeps its distance.
    start_moves: bool = False
    end_moves: bool = False
    steady_end: float  # a clock that is wrongly ahead must not make the ledger forget it
    max_grace: float  # what it gives a preemptible job
    kept_clear: float = 0.0  # for so long after its start, idle room is not lent

    @property
    def is_maintenance(self) -> bool:
        return self.user is None and self.project is None

    @property
    def lends_from(self) -> float:
        """When others' preemptible jobs may come back."""
        return inf if self.is_maintenance else self.start + self.kept_clear

    @property
    def terms(self) -> object:
        """Equal for those that treat every job alike on their nodes."""
        return self.gpus, self.user, self.project, self.start, self.end, self.kept_clear

    @property
    def room(self) -> str:
        return wording.room(self.node, self.gpus)

    @property
    def holder(self) -> str:
        return wording.holder(self.user, self.project)

    def is_for(self, demand: Demand) -> bool:
        if self.project is not None:
            return demand.project == self.project
        return demand.user == self.user

    def covers(self, gpu_indices: Iterable[int]) -> bool:
        """Whether a job on its node, with these GPUs or with none, is in its room."""
        return self.gpus is None or any(index in self.gpus for index in gpu_indices)

    def overlaps(self, other: "Booking") -> bool:
        in_time = self.start < other.end and other.start < self.end
        in_room = other.gpus is None or self.covers(other.gpus)
        return self.node == other.node and in_time and in_room


class Bookings(dict[int, Booking]):
    """All that the ledger has, by id. Each node has those of its own that are not over."""

    def __init__(self, stored: Iterable[Booking], last_id: int) -> None:
        super().__init__((each.id, each) for each in stored)
        self.last_id = last_id
        self.nodes: set[str] = set()  # those that have any
        self.told_at = -inf  # when nodes were last given theirs
        self.next_change = -inf  # when one next starts, ends or begins to lend
        self.next_clearing = -inf  # on the monotonic clock

    def unfinished(self, now: float) -> list[Booking]:
        """The earliest first."""
        found = (each for each in self.values() if each.end > now)
        return sorted(found, key=lambda each: (each.start, each.id))

    def openings(self, now: float) -> list[float]:
        """The moments to come at which one lets more jobs in, in order."""
        moments = {moment for each in self.values() for moment in (each.lends_from, each.end)}
        return sorted(moment for moment in moments if now < moment < inf)
