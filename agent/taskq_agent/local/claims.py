"""What the agent writes in the spool of each attempt that it gives to a keeper."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from taskq_agent.local.containers.plan import Plan
from taskq_agent.processes import Process
from taskq_protocol.messages.attempts import Allocation
from taskq_protocol.messages.batch_facts import BatchFacts
from taskq_protocol.messages.specs import Execution

SPOOL_VERSION = 2  # version 1 had no `execution`, and its `umask` stood among the other fields
UNKNOWN_UID = -1


class Claim(Struct, kw_only=True):
    """An attempt as the agent gave it to a keeper. Later lines amend it."""

    version: int = SPOOL_VERSION
    boot: str
    node: str
    key: str
    job: str
    user: str
    project: str | None = None
    uid: int
    allocation: Allocation
    keeper: Process
    cgroup: str | None
    command: tuple[str, ...]
    environment: dict[str, str]
    cwd: str
    execution: Execution = Execution()
    log_path: str
    copy_path: str | None = None
    grace: float  # the job's own, or else the node's
    time_limit: float | None
    wait: bool = False  # for the attempt's other placements to be ready
    start_by: float | None = None  # on the monotonic clock; later, it would run into a booking
    stop: bool = False
    shutdown: bool = False  # it is stopped because the machine is going down
    kill_at: float | None = None  # when a Stop's grace is over, on the monotonic clock
    lease: float | None = None
    lease_until: float | None = None  # on CLOCK_BOOTTIME; renewals are never written here
    channel: str | None = None  # where its keeper takes orders; an older one reads them here
    temporary_folders: tuple[str, ...] = ()  # the keeper makes the first that it can
    temporary_variables: tuple[str, ...] = ()  # which then name it
    state_devices: tuple[int, ...] = ()  # the file systems that its log must not fill
    memory_cgroup: str | None = None  # the command's own if it has a limit, or else its keeper's
    oom_bias: int = 0  # added to the command's oom_score_adj
    near_cpus: tuple[int, ...] = ()  # where the command starts
    stays_near: bool = False
    gpu_numbers: str | None = None  # in place of UUIDs, if the command turns out to need them
    container: Plan | None = None
    service_port: int | None = None  # to be probed
    # Of a batch job.
    facts: BatchFacts | None = None
    rank: int = 0
    gpu_indices: tuple[int, ...] = ()
    error_path: str | None = None  # if its errors have a file of their own
    truncates: bool = False  # its files are emptied first


class Unreadable(NamedTuple):
    """What is left of a claim."""

    key: str
    why: str
    fields: dict[str, Any]
    cut_short: bool  # it has no whole line, as when the agent died while writing it

    def over(self, guess: Claim) -> Claim:
        """`guess`, but for the fields that are sound."""
        kinds = {each.name: each.type for each in msgspec.structs.fields(Claim)}
        sound = {k: v for k, v in self.fields.items() if k in kinds and is_sound(v, kinds[k])}
        return msgspec.convert(msgspec.to_builtins(guess) | sound, Claim)


def is_sound(value: object, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True
