"""The core's two links to the ledger: what it must write, and what it may look up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from msgspec import UNSET, UnsetType

from taskq_broker.model.accounting import GpuTime, Heading
from taskq_broker.model.bookings import Booking, Bookings
from taskq_broker.model.dependencies import Edge
from taskq_broker.model.jobs import Job
from taskq_broker.model.members import Member, Revocation
from taskq_broker.model.nodes import NodeRecord
from taskq_broker.model.notices import Notice
from taskq_broker.model.submissions import Submission
from taskq_broker.model.tally import Tally
from taskq_broker.scheduler.budgets import Spending
from taskq_broker.scheduler.queue.fair_share import Usage
from taskq_broker.scheduler.reservation import SavedReservation
from taskq_broker.scheduler.run_times import History
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.messages.events import Event
from taskq_protocol.messages.jobs import JobState
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire.keys import KeyPair


class Receipt(NamedTuple):
    """The reply to a command, for a client that repeats it."""

    written_at: float  # in steady time
    reply: bytes


@dataclass(slots=True)
class Changes:
    """What must be on disk before anyone hears of it. Nothing is written in any other way."""

    created: dict[int, Submission] = field(default_factory=dict)
    updated: dict[int, Submission] = field(default_factory=dict)
    revised: set[int] = field(default_factory=set)  # of those, the ones with a new template
    rewired: dict[int, tuple[Edge, ...]] = field(default_factory=dict)  # with their stored edges
    jobs: dict[JobId, Job] = field(default_factory=dict)
    nodes: dict[str, NodeRecord | None] = field(default_factory=dict)  # None deletes
    members: dict[str, Member | None] = field(default_factory=dict)
    bookings: dict[int, Booking | None] = field(default_factory=dict)
    last_booking: int | None = None
    environments: dict[bytes, bytes] = field(default_factory=dict)  # by digest
    receipts: dict[tuple[str, str], Receipt] = field(default_factory=dict)  # by call and user
    gpu_time: list[tuple[Heading, GpuTime]] = field(default_factory=list)
    spending: Spending = field(default_factory=dict)
    events: list[tuple[float, Event]] = field(default_factory=list)  # each with its time
    notices: dict[int, Notice] = field(default_factory=dict)
    notice_jobs: dict[int, bytes] = field(default_factory=dict)  # what each new one says
    usage: dict[str, Usage] | None = None  # for fair share, by account
    run_times: dict[str, History] = field(default_factory=dict)  # by user
    revocations: dict[str, Revocation] | None = None  # all of them, by key
    clock: SteadyClock | None = None
    stamp: SteadyClock | None = None  # by which the rest will age; it is not itself stored
    reservation: SavedReservation | UnsetType | None = UNSET
    keys: KeyPair | None = None  # the broker's own
    restore_handled: bool = False  # so that the next start does not hold every job again
    pruned: list[int] = field(default_factory=list)  # submissions to delete
    released_uploads: list[str] = field(default_factory=list)  # their tokens
    thinned: tuple[int, int] | None = None  # one that soon will be, and how many events go now
    drop_receipts_before: float | None = None
    drop_events_before: float | None = None  # those of no job; a job's go with it

    @property
    def linked(self) -> list[Submission]:
        """Those whose dependencies the ledger has yet to learn."""
        return [*self.created.values(), *(self.updated[number] for number in self.rewired)]

    def __bool__(self) -> bool:
        return self != _NOTHING


_NOTHING = Changes()


class Archive(Protocol):
    """The ledger as of the last commit, which is up to date for all that is not in memory."""

    def last_number(self) -> int: ...
    def nodes(self) -> list[NodeRecord]: ...
    def members(self) -> dict[str, Member]: ...
    def bookings(self) -> Bookings: ...
    def revocations(self) -> dict[str, Revocation]: ...
    def usage(self) -> dict[str, Usage]: ...
    def spending(self) -> Spending: ...
    def users(self) -> list[str]: ...
    def run_times(self) -> dict[str, History]: ...
    def reservation(self) -> SavedReservation | None: ...
    def live_submissions(self) -> Iterator[Submission]: ...
    def submission(self, number: int, *, with_jobs: bool) -> Submission | None: ...
    def jobs(
        self, number: int, states: Sequence[JobState], after: int | None, most: int
    ) -> list[Job]: ...
    def job(self, id: JobId) -> Job | None: ...
    def tally(self, number: int) -> Tally | None: ...
    def numbers(self, first: int, last: int, most: int) -> list[int]: ...
    def active_since(self, steady: float, user: str) -> list[int]: ...
    def number_before(self, number: int) -> int | None: ...
    def tasks(self, number: int, first: int, last: int) -> list[int]: ...
    def dependents(self, number: int) -> list[int]: ...
    def children(self, parent: JobId, after: int, most: int) -> list[int]: ...
    def environment(self, digest: bytes) -> bytes | None: ...


def stored_jobs(
    archive: Archive,
    number: int,
    states: Sequence[JobState] = (),
    after: int | None = None,
    size: int = 1000,
) -> Iterator[list[Job]]:
    """As `Archive.jobs`, to the last, in lots of that size."""
    while lot := archive.jobs(number, states, after, size):
        yield lot
        if len(lot) < size or (after := lot[-1].task) is None:
            return
