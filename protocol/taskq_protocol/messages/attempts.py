"""What the broker and an agent tell each other within a session.

`key` names one dispatch of one attempt, and is never used again. Agents give times as ages,
so that no two hosts' clocks are compared.
"""

from ipaddress import ip_address
from typing import Annotated, Any

from msgspec import Meta, Struct

from taskq_protocol.messages.batch_facts import BatchFacts
from taskq_protocol.messages.batch_requests import JobSignal
from taskq_protocol.messages.log_rests import LogRest
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.notices import Letter, Problem
from taskq_protocol.messages.questions import Question
from taskq_protocol.messages.refusals import Refusal
from taskq_protocol.messages.relays import RelayRequest
from taskq_protocol.messages.specs import Count, Execution, Positive, Resources, Seconds
from taskq_protocol.messages.uploads import CopyName
from taskq_protocol.messages.usage import Consumption
from taskq_protocol.values.results import Written

Key = Annotated[str, Meta(pattern=r"\A[a-z0-9-]{1,64}\Z")]


class Allocation(Struct, frozen=True, omit_defaults=True):
    """What an attempt holds on one node."""

    gpus: tuple[str, ...] = ()  # UUIDs
    cpus: Count = 0
    mem: Count = 0
    gpu_mib: tuple[Positive, ...] = ()  # of each GPU, if they are shared
    resources: Resources = ()

    def mib_of(self, uuid: str) -> int | None:
        """The share of one of its GPUs, or None for all of it."""
        return dict(zip(self.gpus, self.gpu_mib, strict=False)).get(uuid)


class LogExtent(Struct, frozen=True, omit_defaults=True):
    """One attempt's part of a file, which `--output` may share with others."""

    path: str
    start: Count = 0
    end: Count | None = None
    checksum: Count | None = None  # of its last bytes
    copy: "LogExtent | None" = None  # taskq's own, of what went to `--output`
    began: Count | None = None  # on its node's clock
    times: str | None = None  # the file in the user's log folder that says when the rest came


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How an attempt ended. `reason` is None for success and `stopped` after a Stop."""

    reason: str | None = None
    message: str | None = None
    exit_code: Count | None = None
    signal: Count | None = None
    warned: bool = False  # it failed after one of its programs was given --signal
    fruitless: bool = False  # it reached its time limit with no sign of having saved its work


class ContainerFacts(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a node must know of a job, beyond its image and mounts, to run it in a container."""

    # Both on the broker's clock. A pull for any job that was sent since `wanted_at` is new enough.
    wanted_at: float = 0.0
    sent_at: float = 0.0
    given_variables: tuple[str, ...] = ()  # those that win over the image's own
    host_words: Count = 0  # so many at the start of the command are a shell's host, and run outside
    snapshot: str | None = None


class Endpoint(Struct, frozen=True, omit_defaults=True):
    """The address at which a service answered its own node."""

    host: Annotated[str, Meta(pattern=r"\A[0-9a-f:.]{2,45}\Z")]
    everywhere: bool = False  # it listens on all of the node's

    def __post_init__(self) -> None:
        ip_address(self.host)

    @property
    def is_local(self) -> bool:
        return not self.everywhere and ip_address(self.host).is_loopback


class _Message(Struct, tag=True, omit_defaults=True):
    pass


class Launch(Execution, frozen=False, tag=True, kw_only=True):  # type: ignore[misc]
    key: Key
    job: str
    attempt: int
    user: str
    project: str | None = None
    command: tuple[str, ...]
    cwd: str
    umask: int  # always sent, since agents require it
    environment: dict[str, str]
    # Variables from --env that the node is not to redirect. None if the broker does not say.
    given_folders: tuple[str, ...] | None = None
    output: str | None = None
    allocation: Allocation
    time_limit: float | None = None
    ahead: bool = False  # of its CPUs being free: it waits a moment for them
    rank: int | None = None  # of one of several parts, which waits for Go
    port: int | None = None  # the job's MASTER_PORT, to be checked before it starts
    service_port: int | None = None  # likewise, and then probed; only the first part has it
    lease: Seconds | None = None  # it must be gone this long after the broker last heard its node
    start_within: float | None = None  # or be handed back, since a booking follows
    start_by: float | None = None  # the same on its monotonic clock, as the agent notes it
    request: RelayRequest | None = None  # for a relay
    container: ContainerFacts | None = None
    facts: BatchFacts | None = None  # of a batch job


class Go(_Message):
    """Every part of the attempt is ready."""

    key: Key


class Stop(_Message):
    """A later one may shorten the grace, which counts from the order that gives it."""

    key: Key
    grace: Seconds | None = None  # at most this, in the place of the job's own


class SetTimeLimit(_Message):
    key: Key
    time_limit: float


class SendSignal(_Message):
    """For a batch job's first node. One whose serial is not the highest yet is a repeat."""

    key: Key
    serial: int
    signal: JobSignal


class Forget(_Message):
    """The attempt's result is in the ledger."""

    key: Key


class TryAgain(_Message):
    """An administrator has undrained the node, so its hooks' failures are forgotten."""


class FetchLog(_Message, kw_only=True):
    ticket: int
    user: str
    log: LogExtent
    offset: int | None = None
    tail: int | None = None
    times: bool = False


class DropLogs(_Message, kw_only=True):
    """Deletes from a user's log folder the files named, or with `all_older_than` all but those."""

    user: str
    names: list[str] = []
    all_older_than: float | None = None
    snapshot: str | None = None  # deleted too, but for what jobs wrote there
    copies: list[CopyName] = []  # of uploads, which are deleted with what jobs wrote there


class Deliver(_Message):
    """One try at a notice. However often it is ordered, it is made once."""

    key: Key
    user: str
    letter: Letter


class Delivered(_Message):
    key: Key
    problem: Problem | None = None
    declined: bool = False  # the node cannot act for the user


class ForgetDelivery(_Message):
    """How the try went is in the ledger."""

    key: Key


class Ready(_Message):
    """This part of an attempt has its GPUs, folder and program, and waits for Go."""

    key: Key


class Ask(_Message):
    ticket: int
    user: str
    question: Question


class Answer(_Message):
    ticket: int
    result: Any = None
    refusal: Refusal | None = None


class Relayed(_Message):
    """What another scheduler calls an attempt, and its latest word on it.

    A node sends it too, to say what an attempt waits for, such as its container or a hook.
    """

    key: Key
    remote_id: str | None = None
    message: str | None = None
    of_a_hook: bool = False
    outcome: Outcome | None = None  # while its epilog runs: how it ended, and how long ago
    age: Seconds = 0.0


class Started(_Message):
    key: Key
    log: LogExtent | None
    age: Seconds = 0.0


class Ended(_Message, kw_only=True):
    key: Key
    outcome: Outcome
    log: LogExtent | None = None
    duration: Seconds | None = None  # None if the command never started
    age: Seconds = 0.0
    consumption: Consumption | None = None
    written: Written | None = None  # to $TASKQ_RESULT


class Measured(_Message):
    """Sent every few seconds while an attempt runs. It is lost without harm."""

    key: Key
    consumption: Consumption
    idle: dict[str, Seconds] = {}  # for how long each of its GPUs has been, by UUID
    straying: dict[str, Seconds] = {}  # for how long it has used each GPU that is not its own
    log_problem: str | None = None  # why some of its output is missing
    detached: Seconds | None = None  # how much longer its shell waits for someone to attach


class Probed(_Message):
    """Where a service has become ready, or else why it has not."""

    key: Key
    endpoint: Endpoint | None = None
    problem: Annotated[str, Meta(pattern=r"\A[ -~]{1,200}\Z")] | None = None


class HandedBack(_Message):
    """The attempt did not start and never will."""

    key: Key
    why: str
    unfit: bool = False  # the node will do no better next time: it lacks the user or the folder


Progress = Ready | Started | Ended | HandedBack


class Held(Struct):
    """An attempt that an agent knows of, and the latest news of it."""

    key: Key
    allocation: Allocation
    progress: Progress | None = None
    relayed: Relayed | None = None
    probed: Probed | None = None


class Farewell(Struct):
    """Of all that an agent was sent up to that session, it can have started only these."""

    session: str
    keys: list[Key]


class Sync(_Message):
    """Opens a session. `boot` names one boot of one state folder."""

    boot: str
    report: NodeReport
    held: list[Held]
    farewell: Farewell | None = None  # from when it last stopped in good order


class Report(_Message):
    report: NodeReport


class LogData(_Message, kw_only=True):
    ticket: int
    data: bytes = b""
    offset: Count = 0
    more: bool = False
    error: str | None = None
    shortened: bool = False  # an overlong line of a tail was cut
    # Places in `data`, each with the second from which what follows is, or 0 if that is unknown.
    times: list[tuple[Count, Annotated[int, Meta(ge=0, lt=2**32)]]] | None = None
    rest: LogRest | None = None  # if much is left


class Reloaded(_Message):
    """A signal has had the agent read its settings again."""

    changed: tuple[Annotated[str, Meta(pattern=r"\A[ -~]{1,200}\Z")], ...]  # keys


class Goodbye(_Message):
    """The agent is stopping. Its jobs run on."""


Order = (
    Launch
    | Go
    | Stop
    | SetTimeLimit
    | SendSignal
    | Forget
    | TryAgain
    | FetchLog
    | DropLogs
    | Ask
    | Deliver
    | ForgetDelivery
)
News = (
    Sync
    | Report
    | Relayed
    | Progress
    | Measured
    | Probed
    | LogData
    | Answer
    | Delivered
    | Reloaded
    | Goodbye
)
