"""Jobs and their attempts. The ledger stores these as they are: add fields, and change none."""

from typing import Literal

from msgspec import Struct

from taskq_protocol.messages.attempts import Allocation, Endpoint, LogExtent, Outcome, SendSignal
from taskq_protocol.messages.jobs import ENDED_STATES, JobState
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.specs import DEFAULT_PRIORITY, Variation
from taskq_protocol.messages.usage import Consumption
from taskq_protocol.values.ids import JobId
from taskq_protocol.values.results import Written, merged

TRANSITIONS: dict[JobState, set[JobState]] = {
    "pending": {"running", "succeeded", "failed", "cancelled"},
    "running": {"pending", "succeeded", "failed", "cancelled"},
    "succeeded": {"pending"},
    "failed": {"pending"},
    "cancelled": {"pending"},
}


class Placement(Struct, kw_only=True, omit_defaults=True):
    """An attempt's share of one node. It holds its allocation until the agent lets go."""

    node: str
    boot: str
    allocation: Allocation
    gpu_indices: tuple[int, ...] = ()
    address: str | None = None  # of a batch job, as for the next: where it serves steps
    port: int | None = None
    log: LogExtent | None = None
    outcome: Outcome | None = None
    consumption: Consumption | None = None
    ready: bool = False
    started: bool = False
    may_have_run: bool = False  # after the backup that this ledger was restored from
    gone: bool = False  # its node is silent, but its lease has run out or someone has said so
    released: bool = False


class Use(Struct, frozen=True):
    """The attempt of a service that a job was given, and where it reaches that."""

    key: str
    host: str
    port: int


class Attempt(Struct, kw_only=True, omit_defaults=True):
    """One try at a job.

    It may have an outcome while a placement is unreleased: the broker gave up on a silent
    node, and will stop the processes there when it returns.
    """

    key: str
    placements: list[Placement]
    gpus: float = 0.0  # in all, with shares as fractions
    grace: float | None = None
    shortened_grace: float | None = None  # by whoever is stopping it
    lease: float | None = None  # it is gone once a node of it has been silent for so long
    preemptible: bool = False
    ahead: bool = False  # it was sent before its CPUs were free
    address: str | None = None
    relayed: bool = False
    remote_id: str | None = None
    port: int | None = None
    secret: str | None = None  # of a batch job, with which its nodes seal what passes between them
    script_succeeded: bool = False  # on rank 0, so the other ranks are being stopped
    service_port: int | None = None
    endpoint: Endpoint | None = None  # once a service is ready
    retired: bool = False  # a service is being stopped, since its users have ended
    services: dict[int, Use] | None = None  # those that it needs, by number
    service_lost: str | None = None  # what became of one, for which it is being stopped
    dispatched_at: float
    started_at: float | None = None
    ended_at: float | None = None
    downtime: float = 0.0  # of the broker's machine since it began, which no node has confirmed
    had_output: bool | None = None  # an --output, if the job's has been changed since
    cwd: str | None = None  # if the job's has been changed since
    preempted_for: str | None = None
    before_bookings: tuple[int, ...] = ()  # others', for which it was to be gone in time
    for_booking: int | None = None  # for which it is being stopped
    requeued_by: str | None = None
    stop_put_off: bool = False  # until the program of its own that requeued it has exited
    signals: tuple[SendSignal, ...] = ()  # the latest, which each new session is sent again
    may_not_submit: bool = False  # since `cancel --tree`
    failure: Outcome | None = None  # of the first placement to fail, while the others are stopped
    decided_at: float | None = None  # of a batch job: when that was, or its script succeeded
    outcome: Outcome | None = None
    written: Written | None = None  # to $TASKQ_RESULT, on all its nodes

    @property
    def committed(self) -> bool:
        """Whether its command may have started. Placements start only once all are ready."""
        return len(self.placements) == 1 or all(
            each.ready or each.started or each.may_have_run for each in self.placements
        )

    @property
    def maybe_alive(self) -> list[Placement]:
        return [each for each in self.placements if not (each.released or each.gone)]

    @property
    def has_ended_everywhere(self) -> bool:
        """Its nodes may still hold it, for their epilogs."""
        return all(each.outcome for each in self.placements)

    @property
    def is_batch_on_several(self) -> bool:
        return self.secret is not None and len(self.placements) > 1

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.reason is None

    def add_result(self, placement: Placement, written: Written) -> None:
        """The first rank's word stands."""
        pair = self.written or Written(), written
        self.written = merged(*(pair if placement is self.placements[0] else reversed(pair)))

    def placement_on(self, node: str) -> Placement:
        return next(placement for placement in self.placements if placement.node == node)


class Requirements(Struct, frozen=True, omit_defaults=True):
    """The part of a spec that can differ from job to job."""

    gpus: int = 0
    gpu_fraction: float | None = None
    gpu_mem: int | None = None
    min_gpu_mem: int | None = None
    mem: int | None = None


# The lab's default, or more than its maximum by an administrator's word.
LimitOrigin = Literal["default", "granted"]


class Job(Struct, kw_only=True, omit_defaults=True):
    number: int = 0
    task: int | None = None
    variation: Variation | None = None
    priority: int
    tier: int = DEFAULT_PRIORITY  # an administrator's priority, which counts across users
    time_limit: float | None = None
    limit_origin: LimitOrigin | None = None  # unless its owner simply asked for it
    needs: Requirements | None = None  # once they differ from its spec's
    revision: str = ""  # see revisions.py

    state: JobState = "pending"
    reason: str | None = None  # why it ended; why it waits is worked out when asked
    message: str | None = None
    ended_at: float | None = None
    held: bool = False
    started: bool = False  # since it was submitted, or last retried by hand
    cancelled_by: str | None = None  # set while its processes are still being stopped, too
    waste: str | None = None  # what it did with a GPU, if taskq itself cancelled it
    retries_used: int = 0
    requeues: int = 0
    fruitless_requeues: int = 0  # the latest, in a row
    superseded: bool = False  # what it depends on was run again, so this attempt does not count
    unneeded: bool = False  # cancelled, since the failure that it was for never came
    revoked: bool = False  # its owner was while it ran, so this attempt is its last
    had_users: bool = False  # of a service
    retry_at: float | None = None  # while it pauses after a failure
    late_success: bool = False  # of an earlier attempt, which stands if this one fails
    unfit_nodes: dict[str, str] = {}  # why each cannot run it
    attempts: list[Attempt] = []
    withdrawn: list[Attempt] = []  # never started, and yet to be let go by some node

    @property
    def id(self) -> JobId:
        return JobId(self.number, self.task)

    @property
    def ended(self) -> bool:
        return self.state in ENDED_STATES

    @property
    def attempt(self) -> Attempt | None:
        """The attempt that is under way."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None

    @property
    def stated_limit(self) -> float | None:
        """A default says nothing of how long this job takes, so nothing is planned by one."""
        return None if self.limit_origin == "default" else self.time_limit

    @property
    def limit_in_force(self) -> float | None:
        """A relay's scheduler has defaults of its own."""
        is_relayed = self.attempts and self.attempts[-1].relayed and not self.waiting
        return self.stated_limit if is_relayed else self.time_limit

    @property
    def stopping(self) -> bool:
        attempt = self.attempt
        if attempt is None:
            return False
        is_told = self.cancelled_by or attempt.preempted_for or attempt.service_lost
        is_requeued = attempt.requeued_by and not attempt.stop_put_off
        is_decided = attempt.retired or attempt.failure or attempt.script_succeeded
        return bool(is_told or is_requeued or is_decided or attempt.for_booking)

    @property
    def cancellation(self) -> Outcome:
        if self.waste:
            return Outcome(EndReason.IDLE, f"cancelled because {self.waste}")
        return Outcome(EndReason.USER, f"cancelled by {self.cancelled_by}")

    @property
    def waiting(self) -> bool:
        return self.state == "pending" and self.attempt is None

    @property
    def between_attempts(self) -> bool:
        """Whether a job that waits is in its pause, or its last attempt may yet be alive."""
        return self.retry_at is not None or bool(self.attempts and self.attempts[-1].maybe_alive)

    @property
    def lined_up(self) -> bool:
        """Whether it waits on a node, which has yet to start it or hand it back."""
        attempt = self.attempt
        return bool(attempt and attempt.ahead and self.state == "pending" and not self.stopping)

    def start_afresh(self) -> None:
        """It waits for its dependencies again, and has all its retries."""
        self.started = self.superseded = self.late_success = self.had_users = False
        self.retries_used = self.requeues = self.fruitless_requeues = 0
        self.retry_at, self.unfit_nodes = None, {}

    def enter(self, state: JobState) -> None:
        assert state == self.state or state in TRANSITIONS[self.state], (self.state, state)
        self.state = state
