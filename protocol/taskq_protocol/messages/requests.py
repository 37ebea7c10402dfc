"""What clients ask of the broker, and what it answers.

`ids` are as users write them: `12`, `12_3`, `12-20`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from taskq_protocol import limits
from taskq_protocol.load import ShowLoad
from taskq_protocol.messages.administration import AdminCommand, AdminQuery
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.batch_requests import JobSignal, StopForRequeue
from taskq_protocol.messages.bookings import Book, ListBookings, Unbook
from taskq_protocol.messages.checkups import Examine
from taskq_protocol.messages.heads import HeadInfo
from taskq_protocol.messages.jobs import JobInfo, JobState, TaskCounts
from taskq_protocol.messages.log_rests import LogRest
from taskq_protocol.messages.nodes import NodeInfo
from taskq_protocol.messages.notices import TryTarget
from taskq_protocol.messages.own_jobs import FindOwn, Origin
from taskq_protocol.messages.previews import Preview
from taskq_protocol.messages.quotas import ShowQuota
from taskq_protocol.messages.relays import ListRelays, RelayCommand
from taskq_protocol.messages.specs import (
    ArraySpec,
    Begin,
    Count,
    Dependency,
    DependencyKind,
    Folder,
    JobSpec,
    Positive,
    Seconds,
)
from taskq_protocol.messages.streams import OpenStream
from taskq_protocol.messages.surveys import SurveyJobs
from taskq_protocol.messages.uploads import OpenStore
from taskq_protocol.messages.usage import ShowUsage
from taskq_protocol.messages.whereabouts import ShowHeads


class _Request(Struct, tag=True, kw_only=True, omit_defaults=True):
    pass


class Submit(_Request, kw_only=True):
    spec: JobSpec
    environment: dict[str, str]
    array: ArraySpec | None = None
    dependencies: list[Dependency] = []
    hold: bool = False
    begin: Begin | None = None
    wait_for_node: bool = False
    visible_devices: str | None = None  # the caller's CUDA_VISIBLE_DEVICES
    origin: Origin | None = None
    force: bool = False  # an administrator's, to exceed the longest time limit


class Submitted(Struct):
    id: str
    cluster_has_gpus: bool = False
    obstacle: str | None = None  # the dependency for which all of it was cancelled at once
    note: str | None = None
    default_limit: str | None = None  # in words, if one applies


class CheckSubmit(_Request):
    """A dry run."""

    submit: Submit


class CheckedSubmit(Struct):
    preview: Preview
    submitted: Submitted  # with an empty id


class BatchEntry(Struct, array_like=True):
    submit: Submit  # its `environment` holds only what it adds to the one below
    environment: Count  # which of the request's
    after: list[tuple[DependencyKind, Count]] = []  # earlier entries, by position


class SubmitMany(_Request, kw_only=True):
    """Queues all of these, or none."""

    environments: list[dict[str, str]]
    entries: list[BatchEntry]


class SubmittedMany(Struct):
    jobs: list[Submitted]


class JobChange(_Request, kw_only=True):
    """A change to the jobs named. It applies to those whose state allows it."""

    ids: list[str] = []
    force: bool = False  # an administrator's, to touch another user's job


class Cancel(JobChange, kw_only=True):
    """With `states`, only jobs in them; without `ids` as well, all such jobs of the caller."""

    states: list[JobState] = []
    kill: bool = False  # with no grace
    tree: bool = False  # and the jobs that they submitted, at any depth
    user: str | None = None  # in the place of the caller, where no `ids` are given


class Hold(JobChange, kw_only=True):
    even_running: bool = False  # such a job runs on, and is held if it is requeued


class Release(JobChange):
    pass


class Retry(JobChange, kw_only=True):
    """What is given replaces what the jobs asked for.

    `force` also gives the caller's word that their attempts on unreachable nodes are gone.
    """

    gpus: Count | None = None
    gpu_fraction: Annotated[float, Meta(gt=0, lt=1)] | None = None
    gpu_mem: Positive | None = None
    min_gpu_mem: Positive | None = None
    mem: Positive | None = None
    time_limit: Seconds | None = None
    variables: dict[str, str] = {}  # added to their `env`
    downstream: bool = False  # also those that succeeded, and then all that followed them
    origin: Origin | None = None


class Requeue(JobChange, kw_only=True):
    """Batch jobs that run or have ended start again, and no failure is counted.

    The attempt that `origin` names runs on until a StopForRequeue, or for half a minute.
    """

    hold: bool = False
    origin: Origin | None = None


class SignalJobs(JobChange, kw_only=True):
    signal: JobSignal


class SetPriority(JobChange, kw_only=True):
    priority: Positive


class Update(JobChange, kw_only=True):
    time_limit: Seconds | None = None
    amendment: Amendment | None = None


class Changed(Struct):
    ids: list[str]  # as named, so an array appears once
    count: int  # each task counts
    notes: list[str] = []  # what was passed over, and what else followed


class JobFilter(Struct, kw_only=True, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1, max_length=limits.PATTERN_LENGTH)] | None = None
    folder: Folder = ()  # that they were submitted from
    since: float | None = None  # when they were submitted
    node: str | None = None  # that they run on, or ended on
    project: str | None = None
    backwards: bool = False  # the latest submission first


class ListJobs(_Request, kw_only=True):
    """One page of jobs, in order of id."""

    states: list[JobState] = []
    user: str | None = None
    array: str | None = None  # only the tasks of this array
    recent: Count | None = None  # of the jobs and arrays that ended, the latest so many; or all
    fold_arrays: bool = False  # one entry for each array, listed if any task matches
    limit: Positive | None = None  # a page may be shorter
    after: str | None = None  # the `next` of the page before
    share_dependencies: bool = False  # of an array's tasks on a page, only the first has them
    only: JobFilter | None = None  # with one, `recent` does not apply, and a page may be empty


class JobPage(Struct):
    jobs: list[JobInfo]
    next: str | None = None
    filtered: bool = False  # an older broker would ignore `only`
    filters: tuple[str, ...] = ()  # the fields of `only` that this one knows


class ShowJob(_Request):
    """Answered with a JobInfo."""

    id: str


class Recall(_Request, kw_only=True):
    """One page of the caller's own jobs among `ids`, each as the submit that would make it."""

    ids: list[str]
    after: Count = 0  # the last number of the page before


class Recalled(Struct):
    number: int
    submit: Submit  # of its dependencies, those that are not met
    obstacles: dict[DependencyKind, str] = {}  # why one of that kind never will be


class RecalledPage(Struct):
    jobs: list[Recalled]
    more: bool = False


class ShowGraph(_Request):
    """Answered with a JobPage of what `id` depends on and what depends on it, at any distance.

    Arrays are folded. `next` is set if the graph was too large to send whole.
    """

    id: str


class LongPoll(_Request, kw_only=True):
    """Answered the moment that there is something to tell, or else after `seconds`."""

    seconds: Annotated[float, Meta(ge=0, le=60)]


class Wait(LongPoll, kw_only=True):
    """Answered once all have ended."""

    ids: list[str]
    to_start: bool = False  # instead, once none is pending


class Waited(Struct):
    counts: TaskCounts
    unsuccessful: list[JobInfo] = []  # once all have ended: the first few that did not succeed
    unneeded: int = 0  # of the cancelled, those that were for a failure that never came


class Watch(LongPoll, kw_only=True):
    """The next page of jobs that have ended. The broker remembers which are left, by `token`."""

    token: Annotated[str, Meta(max_length=64)]
    page: Count = 0
    ids: list[str] = []  # with page 0 only; an array stands for its tasks
    with_returns: bool = False  # likewise: the results of one's own jobs keep `returns.NOTE`


class Endings(Struct, kw_only=True):
    jobs: list[JobInfo] = []
    left: int = 0
    forgotten: bool = False  # start again, with a new token


class ReadEvents(LongPoll, kw_only=True):
    """Answered with an EventPage: from past a cursor, or else from a time, or else from now."""

    after: Count | None = None
    since: Annotated[float, Meta(ge=-limits.NUMBER, le=limits.NUMBER)] | None = None


class ReadLog(_Request, kw_only=True):
    """A piece of one attempt's log: from `offset`, or else its last `tail` lines, or its start."""

    id: str
    attempt: Positive | None = None  # the latest, if left out
    rank: Count = 0  # of a job on several nodes
    offset: Count | None = None
    tail: Count | None = None
    times: bool = False


class LogChunk(Struct, kw_only=True):
    data: bytes = b""
    offset: int | None = None  # where to go on; None until the attempt has a log
    more: bool = False  # more can be read at once
    attempt: int | None = None  # None until the job has one
    attempt_ended: bool = False  # before this read, so without `more` the log is complete
    latest_attempt: int | None = None
    job_ended: bool = False
    note: str | None = None  # where the log is, if taskq cannot read it; or what was left out
    times: list[tuple[int, int]] | None = None  # as in LogData
    rest: LogRest | None = None  # likewise, for the job's owner


class ListNodes(_Request):
    gpus_known: bool = False  # not while a new node's driver has yet to answer


class NodeList(Struct):
    nodes: list[NodeInfo]
    heads: tuple[HeadInfo, ...] = ()


class Ping(_Request):
    pass


class BrokerInfo(Struct, kw_only=True):
    version: str
    pid: int
    user: str  # who the broker takes the caller for
    admin: bool
    nodes_up: int
    pending: int
    running: int
    features: tuple[str, ...] = ()
    heads: tuple[HeadInfo, ...] = ()  # with SQLite, none


Command = (
    Submit
    | SubmitMany
    | Cancel
    | Hold
    | Release
    | Retry
    | Requeue
    | StopForRequeue
    | SignalJobs
    | SetPriority
    | Update
    | Book
    | Unbook
    | AdminCommand
    | RelayCommand
)
Query = (
    ListJobs
    | SurveyJobs
    | ShowJob
    | ShowGraph
    | Recall
    | FindOwn
    | CheckSubmit
    | Wait
    | Watch
    | ReadLog
    | ReadEvents
    | TryTarget
    | OpenStream
    | OpenStore
    | ListNodes
    | ListRelays
    | ListBookings
    | ShowLoad
    | ShowUsage
    | ShowQuota
    | Examine
    | Ping
    | ShowHeads
    | AdminQuery
)
