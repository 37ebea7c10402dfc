"""What a user asks to have run."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from taskq_protocol import limits
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.notices import Occasions, Targets
from taskq_protocol.messages.uploads import Upload
from taskq_protocol.values import rlimits, time_signal
from taskq_protocol.values.placeholders import Quoting
from taskq_protocol.values.services import READY_PATTERN

Count = Annotated[int, Meta(ge=0, le=limits.NUMBER)]
Positive = Annotated[int, Meta(ge=1, le=limits.NUMBER)]
Seconds = Annotated[float, Meta(ge=0, le=limits.NUMBER)]
Argv = Annotated[tuple[str, ...], Meta(min_length=1)]
# As the shell spells it, which holds on other machines, and without symbolic links.
Folder = Annotated[tuple[str, ...], Meta(max_length=2)]

RESOURCE_NAME = r"\A[A-Za-z_][A-Za-z0-9._-]{0,63}\Z"
ResourceName = Annotated[str, Meta(pattern=RESOURCE_NAME)]
PROJECT_NAME = r"\A[A-Za-z0-9_][A-Za-z0-9._-]{0,63}\Z"
Resources = tuple[tuple[ResourceName, Positive], ...]

Image = Annotated[str, Meta(pattern=r"\A[\w/][^\0]{0,4095}\Z")]
MountText = Annotated[str, Meta(pattern=r"\A/[^:\0]{0,4095}:/[^:\0]{1,4095}(:ro)?\Z")]

DEFAULT_PRIORITY = 100

# Slurm's kinds, and `afterstart`: unlike `after`, it is not met by a job that never ran.
# `needs` is met for as long as a service is ready. A `singleton` names no job.
DependencyKind = Literal[
    "afterok", "afterany", "afternotok", "after", "afterstart", "aftercorr", "needs", "singleton"
]


class Dependency(Struct, frozen=True, omit_defaults=True):
    kind: DependencyKind
    id: str
    alternative: bool = False  # of those that have this, one is enough


SINGLETON = Dependency("singleton", "")


class Begin(Struct, frozen=True, omit_defaults=True):
    """The time before which a job must not start."""

    at: Seconds  # since the epoch
    delay: Seconds | None = None  # if it was given as a duration, which no clock may change


class GpuExclusion(Struct, frozen=True):
    """A GPU index to avoid, on the node named or on all."""

    index: Count
    node: str | None = None


class Conditions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a shell holds back the programs that it starts."""

    nice: Annotated[int, Meta(ge=-20, le=19)] = 0
    host: str | None = None  # the only machine on which the rest means anything
    cpus: Annotated[str, Meta(pattern=r"\A[0-9a-f]{1,4096}\Z")] | None = None  # a mask, if not all
    limits: Annotated[str, Meta(pattern=rlimits.PATTERN)] | None = None


class Execution(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What only the node needs. A spec and a launch both have these fields, which travel as one."""

    umask: Annotated[int, Meta(ge=0, le=0o777)] = 0o022
    group: Annotated[str, Meta(max_length=256)] | None = None  # if not the user's usual one
    conditions: Conditions | None = None
    grace: Seconds | None = None
    signal: Annotated[str, Meta(pattern=time_signal.PATTERN)] | None = None
    stdin: str | None = None
    input: str | None = None  # a file that is read in the place of `stdin`
    upload: Upload | None = None
    image: Image | None = None  # see values/images.py
    mount: Annotated[tuple[MountText, ...], Meta(max_length=limits.ITEMS_A_LIST)] | None = None
    setup: Annotated[str, Meta(max_length=limits.SETUP_BYTES)] | None = None
    # The submitter's, if the nodes do not share it. The job then starts from a login on its node.
    away_home: Annotated[str, Meta(pattern=r"\A/[^\0]{0,4095}\Z")] | None = None
    keep_detached: Seconds | None = None  # makes it a shell that the node hosts, for `attach`
    service: bool | None = None
    ready: Annotated[str, Meta(pattern=READY_PATTERN)] | None = None
    batch: Batch | None = None

    def execution_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Execution.__struct_fields__}

    def shown_fields(self) -> dict[str, Any]:
        """Those that are set, and that everyone who can see the job may know."""
        fields = self.execution_fields().items()
        return {name: it for name, it in fields if it is not None and name not in _UNSHOWN}


_UNSHOWN = ("away_home", "umask", "conditions", "upload", "stdin", "service", "batch")


class JobSpec(Execution, frozen=True, kw_only=True):
    """A job, or the template of an array. Sizes are bytes and durations are seconds."""

    command: Argv
    typed_text: str | None = None  # the last word of `command`, before guards were added to it
    name: Annotated[str, Meta(min_length=1, max_length=limits.NAME_LENGTH)]
    cwd: str
    submitted_from: Folder = ()
    snapshot: str | None = None  # the copy of the work tree's code
    snapshot_commit: str | None = None
    snapshot_dirty: bool = False  # the tree differed from that commit
    env: dict[str, str] = {}  # given by name, so it wins over what taskq would set
    output: str | None = None  # absolute or relative to `cwd`; may hold {id} and {name}
    gpus: Count = 0
    gpu_fraction: Annotated[float, Meta(gt=0, lt=1)] | None = None  # of each GPU's memory
    gpu_mem: Positive | None = None  # of each GPU
    min_gpu_mem: Positive | None = None
    gpu_models: tuple[str, ...] = ()
    exclude_gpus: tuple[GpuExclusion, ...] = ()
    cpus: Count = 1
    mem: Positive | None = None
    resources: Resources = ()
    nodes: Annotated[int, Meta(ge=1, le=limits.NODES_A_JOB)] | None = None
    preemptible: bool = False
    on: tuple[str, ...] = ()  # node names in order of preference; `local` is any node
    options: dict[str, str] = {}  # for a relay
    script: str | None = None  # for a relay: the text of the command's script, as it was at submit
    stated: tuple[str, ...] = ()  # those given of `gpus`, `cpus` and `name`; relays send no others
    time_limit: Seconds | None = None
    priority: Positive = DEFAULT_PRIORITY
    terminal_host: tuple[str, ...] = ()  # of `shell`: what runs `command` on its caller's terminal
    retries: Annotated[int, Meta(ge=0, le=limits.RETRIES)] = 0
    retry_delay: Seconds | None = None
    notify: Targets | None = None  # secrets: see values/targets.py
    notify_on: Occasions | None = None
    requeue: bool = False
    project: Annotated[str, Meta(max_length=limits.NAME_LENGTH)] | None = None  # settled at submit


class Variation(Struct, frozen=True, omit_defaults=True):
    """How one task of an array differs from the template."""

    shell_text: str | None = None  # replaces the last word of the template's `SHELL -c TEXT`
    gpus: Count | None = None
    typed_text: str | None = None


class ArraySpec(Struct, frozen=True, omit_defaults=True):
    indices: Annotated[list[Count], Meta(min_length=1)]
    variations: list[Variation] | None = None  # one for each index
    limit: Positive | None = None  # tasks running at once
    step: Positive | None = None  # as it was written, in `0-90:10`; a relay tells it to the tasks
    sweep: dict[str, list[str]] = {}  # task N takes the Nth of their product; the last varies first
    paired: tuple[str, ...] = ()  # keys that vary together with the key before them
    quoting: tuple[Quoting, ...] = ()  # of the command's placeholders, in order; the rest have none
