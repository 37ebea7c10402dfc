"""Nodes and GPUs, as agents report them and as `nodes` shows them."""

from typing import Annotated

from msgspec import Meta, Struct

from taskq_protocol.limits import NUMBER
from taskq_protocol.messages.bookings import BookingInfo
from taskq_protocol.messages.specs import Count, Seconds
from taskq_protocol.values.gpu_models import nominal_mib

NODE_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z"
NodeName = Annotated[str, Meta(pattern=NODE_NAME)]

# The count of a resource that is only a tag.
UNCOUNTED = NUMBER

# A GPU that nobody works on has less than this in use, beyond what its processes account for.
EMPTY_GPU_MIB = 256

ENFORCEABLE = {
    "gpus": "own GPUs only",
    "memory": "--mem",
    "cpus": "--cpus",
    "shutdown": "grace at shutdown",
    "shared_memory": "/dev/shm after logout",
    "logins": "no GPUs for logins",
}


class GpuProcess(Struct, kw_only=True):
    pid: int
    user: str | None = None  # unknown for a pid in another namespace
    memory_mib: int | None = None
    job: str | None = None
    graphics: bool = False  # it only draws or streams a desktop, as Xorg does
    mps_server: bool = False  # it only serves clients, which are listed themselves

    @property
    def bystander(self) -> bool:
        return self.graphics or self.mps_server


class GpuInfo(Struct, kw_only=True):
    """One GPU or MIG instance.

    An agent reports `free`, `foreign`, `unhealthy`, `excluded`, or `settling` for the moments
    in which a job that has ended still shows. The broker adds the jobs, and their states.
    """

    index: Count
    uuid: str
    mig: Count | None = None  # which instance of GPU `index`
    model: str | None = None
    state: str
    message: str | None = None  # why it is not free; reads on from "GPU 0 is "
    memory_total_mib: Count | None = None
    memory_used_mib: int | None = None
    utilization: int | None = None
    temperature: int | None = None
    power_watts: int | None = None
    jobs: list[str] = []
    processes: list[GpuProcess] = []
    island: int | None = None  # GPUs that NVLink joins have the same
    numa: int | None = None
    exclusive: bool = False  # its compute mode admits one process, so it cannot be shared
    unified: bool = False  # its memory is the node's RAM
    memory_reserved_mib: int | None = None  # by the jobs that share it
    warnings: list[str] = []

    @property
    def label(self) -> str:
        return str(self.index) if self.mig is None else f"{self.index}.{self.mig}"

    @property
    def nominal_mib(self) -> int:
        """The size that it is sold as, or zero if it tells none."""
        return nominal_mib(self.memory_total_mib or 0, self.model)

    @property
    def workers(self) -> list[GpuProcess]:
        return [each for each in self.processes if not each.bystander]

    @property
    def compute_memory_mib(self) -> int:
        """What is in use, less what bystanders hold."""
        theirs = sum(each.memory_mib or 0 for each in self.processes if each.bystander)
        return max(0, (self.memory_used_mib or 0) - theirs)

    def memory_of(self, job: str) -> int:
        return sum(each.memory_mib or 0 for each in self.processes if each.job == job)

    def is_used_by(self, job: str) -> bool:
        """For certain: a process that cannot be seen has no user, and its job is a guess."""
        return any(each.job == job and each.user for each in self.workers)


class Enforcement(Struct, frozen=True):
    """One thing that a node's kernel holds jobs to, or keeps for them; or why it does not."""

    of: str  # one of ENFORCEABLE, unless the node is newer
    why_not: str | None = None  # a few words, as "the agent is not root"
    remedy: str | None = None  # None where nothing is amiss, as when it was turned off
    fault: bool = False  # it should work here, and does not

    @property
    def subject(self) -> str:
        return ENFORCEABLE.get(self.of, self.of)


class Bar(Struct, frozen=True):
    """Work that a node does not want for now, since its prolog has failed for that."""

    user: str
    job: str | None  # or else all of theirs
    why: str


class NodeReport(Struct, kw_only=True):
    """What an agent knows of its machine."""

    cpus: Count
    memory: Count  # bytes
    gpus: list[GpuInfo] = []
    resources: dict[str, Count] = {}
    kill_grace: Seconds = 30.0
    address: str | None = None  # where the other nodes of a job reach it
    driver: str | None = None
    version: str | None = None  # of its taskq
    features: tuple[str, ...] = ()
    problem: str | None = None  # why it can start no job at all
    bars: tuple[Bar, ...] = ()
    epilog_seconds: Seconds = 0.0  # the most for which an attempt keeps its room after its end
    gpu_problem: str | None = None  # why NVML tells nothing
    probing: bool = False  # NVML has yet to give its first answer
    only_user: str | None = None  # an agent without root runs its own user's jobs alone
    allow_root: bool = False
    lines_up: bool = False  # it takes launches ahead of time
    beside_broker: bool = False  # on the broker's machine
    notice: str | None = None  # a relay's trouble with its backend; it takes jobs all the same
    enforcement: tuple[Enforcement, ...] = ()
    container_runtimes: tuple[str, ...] = ()


class NodeInfo(Struct, kw_only=True):
    name: str
    kind: str = "local"
    here: bool = False  # it is the machine that the caller is on
    state: str
    message: str | None = None
    cpus: int
    cpus_free: int
    memory_total_mib: int
    memory_free_mib: int  # not reserved with --mem
    driver: str | None = None
    version: str | None = None  # of its taskq
    gpus: list[GpuInfo] = []
    resources: dict[str, int | None] = {}  # None is a tag, which is not counted
    partitions: list[str] = []  # the sets in the broker's settings that it is in
    default_partition: str | None = None  # as set there
    default_time_seconds: float | None = None  # of a job without --time
    max_time_seconds: float | None = None
    max_jobs: int | None = None  # of a relay
    resources_free: dict[str, int | None] = {}
    jobs: dict[str, str] = {}  # id: user, for each job on the node
    enforcement: list[Enforcement] = []
    container_runtimes: list[str] = []
    bookings: list[BookingInfo] = []  # in force or to come, the earliest first
