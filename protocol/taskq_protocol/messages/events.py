"""What happened to jobs, nodes and members. Each event is stored with the change that it tells of.

They are stored as arrays, to be small: keep every tag, and add fields only last, with defaults.
"""

from typing import NamedTuple

from msgspec import Struct

from taskq_protocol.messages.administration import MemberKind
from taskq_protocol.messages.attempts import Outcome
from taskq_protocol.messages.jobs import JobState
from taskq_protocol.values.ids import JobId


class _Event(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class JobEvent(_Event, frozen=True):
    job: JobId


class JobSubmitted(JobEvent, frozen=True, tag="submitted"):
    """One for a whole array."""

    user: str
    tasks: int | None = None
    held: bool = False
    project: str | None = None


class JobHeld(JobEvent, frozen=True, tag="held"):
    pass


class JobReleased(JobEvent, frozen=True, tag="released"):
    pass


class JobUpdated(JobEvent, frozen=True, tag="updated"):
    # Of `priority`, `time_limit`, `requirements`, `options` and `reason`; or, of a job or a whole
    # array, `begin`, `dependency` and `max_running`.
    changed: tuple[str, ...]


class JobDispatched(JobEvent, frozen=True, tag="dispatched"):
    attempt: int
    nodes: tuple[str, ...]


class JobRelayed(JobEvent, frozen=True, tag="relayed"):
    remote_id: str


class JobStarted(JobEvent, frozen=True, tag="started"):
    attempt: int


class ServiceReady(JobEvent, frozen=True, tag="ready"):
    attempt: int


class JobCancelling(JobEvent, frozen=True, tag="cancelling"):
    """It has an attempt, which must be stopped before it ends."""

    by: str
    waste: str | None = None  # what it did with a GPU, if taskq itself cancels it


class JobPreempted(JobEvent, frozen=True, tag="preempted"):
    for_job: str


class JobLeavingBooking(JobEvent, frozen=True, tag="leaving_booking"):
    """It is being stopped, so that another's booking is free at its start."""

    booking: int


class JobRequeueing(JobEvent, frozen=True, tag="requeueing"):
    """Its attempt is to be stopped, and another made."""

    by: str


class JobSignalled(JobEvent, frozen=True, tag="signalled"):
    by: str
    signal: int


class JobAdministered(JobEvent, frozen=True, tag="administered"):
    """Only an administrator could have done it. One stands for a whole array, if that was named."""

    by: str
    act: str  # the command, such as `hold`


class AttemptWithdrawn(JobEvent, frozen=True, tag="withdrawn"):
    """It never started, so the next attempt has the same number."""

    attempt: int


class AttemptAborted(JobEvent, frozen=True, tag="aborted"):
    """It failed, was stopped or is superseded. Any other success is told of by JobEnded alone."""

    attempt: int
    outcome: Outcome


class JobRequeued(JobEvent, frozen=True, tag="requeued"):
    """It ran or had ended, and is pending again."""


class JobEnded(JobEvent, frozen=True, tag="ended"):
    state: JobState
    reason: str | None = None
    message: str | None = None


class NodeEvent(_Event, frozen=True):
    node: str  # a relay's has its owner before a slash


class NodeUp(NodeEvent, frozen=True, tag="node_up"):
    gpus: int


class NodeUnreachable(NodeEvent, frozen=True, tag="node_unreachable"):
    why: str


class NodeResized(NodeEvent, frozen=True, tag="node_resized"):
    gpus: int
    cpus: int
    memory: int  # bytes


class NodeProblem(NodeEvent, frozen=True, tag="node_problem"):
    problem: str | None  # why it can start no job, or None once it can again


class NodeDrained(NodeEvent, frozen=True, tag="drained"):
    by: str
    gpu: int | None = None  # or else all of it
    why: str | None = None


class NodeUndrained(NodeEvent, frozen=True, tag="undrained"):
    by: str
    gpu: int | None = None


class NodeReloaded(NodeEvent, frozen=True, tag="node_reloaded"):
    by: str | None  # or else by a signal
    changed: tuple[str, ...]  # keys alone, since every user sees it


class Booked(NodeEvent, frozen=True, tag="booked"):
    """With neither a user nor a project, it is for maintenance."""

    by: str
    booking: int
    gpus: tuple[int, ...] | None  # or else all of it
    user: str | None
    project: str | None
    starts_at: str  # ISO 8601, in UTC
    ends_at: str


class Unbooked(NodeEvent, frozen=True, tag="unbooked"):
    by: str
    booking: int


class NodeRemoved(NodeEvent, frozen=True, tag="node_removed"):
    pass


class GpuChanged(NodeEvent, frozen=True, tag="gpu_changed"):
    """What its agent says of it. Our own jobs' coming and going is told by their events."""

    uuid: str
    label: str
    state: str
    message: str | None = None


class UnknownAttemptFound(NodeEvent, frozen=True, tag="unknown_attempt"):
    key: str


class RelayAdded(NodeEvent, frozen=True, tag="relay_added"):
    host: str
    by: str | None = None


class RelayRemoved(NodeEvent, frozen=True, tag="relay_removed"):
    by: str
    attempts_lost: int = 0


class Invited(_Event, frozen=True, tag="invited"):
    user: str | None  # or else nodes
    uses: int
    seconds: float
    by: str | None = None


class InvitationsRevoked(_Event, frozen=True, tag="invitations_revoked"):
    count: int
    by: str | None = None  # or else a restore


class MemberJoined(_Event, frozen=True, tag="joined"):
    kind: MemberKind
    name: str


class MemberRevoked(_Event, frozen=True, tag="revoked"):
    kind: MemberKind
    name: str
    attempts_lost: int = 0
    jobs_cancelled: int = 0  # a user's, which waited
    jobs_running: int = 0
    by: str | None = None  # or else it is done over, after a restore


class JobsPruned(_Event, frozen=True, tag="pruned"):
    count: int
    by: str | None = None  # or else for being older than keep_jobs


class LedgerRestored(_Event, frozen=True, tag="restored"):
    jobs_held: int
    by: str | None = None  # or else a backup was copied into place


class BackupTaken(_Event, frozen=True, tag="backup_taken"):
    """By hand. It holds the cluster's keys, and every job's environment."""

    by: str


class Reloaded(_Event, frozen=True, tag="reloaded"):
    by: str | None  # or else by a signal
    changed: dict[str, str | None]  # each key's new value


class HeadEvent(_Event, frozen=True):
    head: str
    address: str | None


class TermBegan(HeadEvent, frozen=True, tag="leader"):
    term: int


class HeadUp(HeadEvent, frozen=True, tag="head_up"):
    """It stands by."""


class HeadDown(HeadEvent, frozen=True, tag="head_down"):
    pass


class HeadForgotten(HeadEvent, frozen=True, tag="head_forgotten"):
    by: str


Event = (
    JobSubmitted
    | JobHeld
    | JobReleased
    | JobUpdated
    | JobDispatched
    | JobRelayed
    | JobStarted
    | ServiceReady
    | JobCancelling
    | JobPreempted
    | JobLeavingBooking
    | JobRequeueing
    | JobSignalled
    | JobAdministered
    | AttemptWithdrawn
    | AttemptAborted
    | JobRequeued
    | JobEnded
    | NodeUp
    | NodeUnreachable
    | NodeResized
    | NodeProblem
    | NodeDrained
    | NodeUndrained
    | NodeReloaded
    | Booked
    | Unbooked
    | NodeRemoved
    | GpuChanged
    | UnknownAttemptFound
    | RelayAdded
    | RelayRemoved
    | Invited
    | InvitationsRevoked
    | MemberJoined
    | MemberRevoked
    | JobsPruned
    | LedgerRestored
    | BackupTaken
    | Reloaded
    | TermBegan
    | HeadUp
    | HeadDown
    | HeadForgotten
)


class StoredEvent(NamedTuple):
    cursor: int  # it grows with each event, and is never used again
    at: float  # when the broker learned of it
    event: Event
