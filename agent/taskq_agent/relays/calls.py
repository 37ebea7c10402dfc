"""What the agent asks of a relay's worker, and what comes back."""

from typing import Any, Literal

from msgspec import Struct, field

from taskq_agent.relays.definition import Definition
from taskq_agent.uploads.store import HeadStore
from taskq_protocol.errors import TaskqError
from taskq_protocol.messages.attempts import FetchLog, Launch, LogExtent, Outcome
from taskq_protocol.messages.relays import RelayRequest
from taskq_protocol.messages.specs import Seconds
from taskq_protocol.values.ids import parse_id
from taskq_protocol.values.results import Written


class Unavailable(TaskqError):
    """The call had no effect, and may work later."""


class OverLimit(Unavailable):
    """Fewer jobs at once might be accepted."""


class InDoubt(Unavailable):
    """The call may have had its effect all the same."""


class Fault(Unavailable):
    """Nobody foresaw it, so it may well happen again."""


class FaultInDoubt(Fault, InDoubt):
    pass


class RemoteHandle(Struct, frozen=True, omit_defaults=True):
    """How to find an attempt again: `name` and `slot` are stored before it is submitted."""

    key: str
    name: str
    log: str  # the path given with --output, or else a file name
    slot: int | None = None  # its index in the backend's array
    remote_id: str | None = None
    copy: str | None = None  # with --output, the file name of taskq's copy
    overdue: bool = False  # if it is not listed by now, it never will be
    withdrawn: bool = False  # it is being submitted, but should be kept from starting


class RemoteStatus(Struct, kw_only=True, omit_defaults=True):
    """What a poll found.

    `stuck`: it is queued, but will never start. `unstarted`: it has not, and now cannot.
    `vanished`: it ran and is gone, and `outcome` is a guess that a later poll may better.
    `unsure`: it is overdue, but nothing can keep it from turning up.
    """

    phase: Literal[
        "unseen", "unsure", "queued", "stuck", "running", "unstarted", "vanished", "ended"
    ]
    remote_id: str | None = None
    message: str | None = None
    outcome: Outcome | None = None
    log: LogExtent | None = None
    started_age: Seconds | None = None
    ended_age: Seconds = 0.0
    written: Written | None = None
    kept: bool = False  # it is over, but the scheduler keeps it until it is cancelled
    accounts_age: float = 0.0  # since they were asked for the latest answer; infinite before one


class _Call(Struct, tag=True):
    pass


class Check(_Call):
    """Answered with CheckResult."""


class Submit(_Call):
    """One job, or tasks of one array that ask for the same. Answered with their remote ids."""

    handles: list[RemoteHandle] = field(name="tickets")
    launches: list[Launch]  # only the first has the request, which they share
    limit: int | None = None  # on those that run at once
    uploads: HeadStore | None = None

    @property
    def name(self) -> str:
        return self.handles[0].name

    @property
    def slots(self) -> list[int]:
        return [handle.slot for handle in self.handles if handle.slot is not None]

    @property
    def request(self) -> RelayRequest:
        return self.launches[0].request or RelayRequest(name="job")


class Poll(_Call):
    """Answered with a RemoteStatus for each key."""

    handles: list[RemoteHandle] = field(name="tickets")


class Cancel(_Call):
    remote_ids: list[str]
    saving: list[str] = []  # more, which are only asked to stop


class Tidy(_Call):
    """Deletes the files of attempts whose results are in the ledger, and logs."""

    keys: list[str]
    logs: list[str]
    logs_older_than: float | None = None
    copies: list[str] = []  # of uploads


class ReadLog(_Call):
    """Answered with LogData."""

    order: FetchLog


Call = Check | Submit | Poll | Cancel | Tidy | ReadLog


class Request(Struct):
    definition: Definition
    call: Call


class Response(Struct):
    result: Any = None
    error: tuple[str, str, str | None] | None = None  # its class, message and hint
    traceback: str | None = None  # of an error that nobody foresaw


# A worker's messages: before it first hands something to the scheduler, and after each call.
SENDING, DONE = b"sending", b"done"


def index_of(launch: Launch) -> int:
    """In taskq's array, or 0 if it is in none. Its slot in the backend's may differ."""
    return parse_id(launch.job)[1] or 0
