"""Jobs as users see them. These fields are the JSON of `show` and `list`."""

from datetime import datetime
from typing import Any, Literal, get_args

from msgspec import Struct

from taskq_protocol.messages.batch import BatchInfo
from taskq_protocol.messages.notices import NoticeInfo
from taskq_protocol.messages.specs import Dependency
from taskq_protocol.messages.usage import AttemptUsage

JobState = Literal["pending", "running", "succeeded", "failed", "cancelled"]
JOB_STATES: tuple[JobState, ...] = get_args(JobState)
ENDED_STATES: tuple[JobState, ...] = ("succeeded", "failed", "cancelled")


class TaskCounts(Struct):
    """How many jobs of a group are in each state."""

    pending: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0

    @property
    def unfinished(self) -> int:
        return self.pending + self.running

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.cancelled

    @property
    def total(self) -> int:
        return self.unfinished + self.ended

    def add(self, state: JobState, count: int = 1) -> None:
        setattr(self, state, getattr(self, state) + count)


class PlacementInfo(Struct, kw_only=True):
    node: str
    gpu_indices: list[int]
    gpu_uuids: list[str]
    log_path: str | None = None
    exit_code: int | None = None
    signal: int | None = None


class AttemptInfo(Struct, kw_only=True):
    attempt: int
    state: JobState
    reason: str | None = None
    message: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    remote_id: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    placements: list[PlacementInfo] = []
    usage: AttemptUsage | None = None
    result: dict[str, Any] | None = None
    result_problem: str | None = None


class Diagnosis(Struct, kw_only=True):
    """Why a job failed, as far as can be told, and what to do about it."""

    job: str  # of an array, the first task that failed
    cause: str | None = None
    message: str | None = None
    remedy: str | None = None
    evidence: str | None = None  # the line of the log that shows the cause
    log_tail: list[str] = []
    of_first_rank: bool = False  # `log_tail` is instead the error of torchrun's first rank to fail
    rank: int | None = None  # that rank, if the log tells
    node: str | None = None  # its node
    log_problem: str | None = None  # why the log was not read


class JobInfo(Struct, kw_only=True):
    """A job, one task of an array, or a whole array (which has `task_counts`)."""

    id: str
    name: str
    user: str
    project: str | None = None
    state: JobState
    reason: str | None = None
    message: str | None = None
    unneeded: bool = False  # cancelled, since the failure that it was for never came
    stopping: bool = False  # its processes have been told to end
    warnings: list[str] = []
    diagnosis: Diagnosis | None = None  # where it is asked for, as by `show`
    expected_start: datetime | None = None
    expected_end: datetime | None = None  # of what is running
    estimated: bool = False  # those are estimates; otherwise time limits promise that start
    blocked_by: list[str] = []  # the first of the jobs in its way
    blocking: str | None = None  # the job with the reservation, if this one is in its way

    private: bool = False  # another user's, so its command, paths and settings are left empty
    command: list[str]
    cwd: str
    snapshot: str | None = None
    snapshot_commit: str | None = None
    snapshot_dirty: bool | None = None
    upload: str | None = None  # the work tree that was sent, by its path where it was submitted
    priority: int
    gpus: int | float  # on each node; a fraction is a share of one
    fewest_gpus: int | float | None = None  # of tasks that differ; `gpus` is then the most
    gpu_mem_mib: int | None = None
    min_gpu_mem_mib: int | None = None
    gpu_models: list[str] = []
    nodes: int = 1
    resources: dict[str, int] = {}
    preemptible: bool = False
    interactive: bool = False  # `taskq shell` made it
    cpus: int = 1
    mem_mib: int | None = None
    time_limit_seconds: float | None = None
    retries: int = 0
    retry_delay_seconds: float | None = None
    requeue: bool = False
    execution: dict[str, Any] = {}  # its other settings, by name
    batch: BatchInfo | None = None  # if it was written for Slurm, and runs on nodes
    dependencies: list[Dependency] = []
    singleton: bool = False  # it waits for its owner's other jobs of the same name
    needs: list[str] = []  # the services among those, where older clients read `afterstart`
    service: bool = False
    ready: bool = False  # whether it is a service that jobs can use now
    service_host: str | None = None
    service_port: int | None = None
    begin_at: datetime | None = None  # its --begin, until that has come
    parent: str | None = None  # the job that submitted it
    notify: list[str] = []  # the kind of each target, and nothing else of it
    notify_on: list[str] = []
    notices: list[NoticeInfo] | None = None  # the latest; left out of listings

    array_id: str | None = None
    array_index: int | None = None
    task_number: int | None = None  # of a batch array's task: its SLURM_JOB_ID
    params: dict[str, str] | None = None
    from_file: bool = False  # a task's line of that file is the last word of its `command`
    task_counts: TaskCounts | None = None
    max_running: int | None = None  # of a whole array

    # Of the latest attempt, on its first node.
    attempt: int | None = None
    node: str | None = None
    gpu_indices: list[int] | None = None
    remote_id: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    log_path: str | None = None
    usage: AttemptUsage | None = None  # on all its nodes
    result: dict[str, Any] | None = None  # what it wrote to $TASKQ_RESULT, on all its nodes
    result_problem: str | None = None  # why some or all of that was left out
    attempts: list[AttemptInfo] | None = None  # left out of listings

    submitted_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.state in ENDED_STATES
