"""Nodes and GPUs, as agents report them and as `nodes` shows them."""

from typing import Annotated

from msgspec import Meta, Struct

from taskq_protocol.specs import Count

NODE_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z"
NodeName = Annotated[str, Meta(pattern=NODE_NAME)]


class GpuProcess(Struct, kw_only=True):
    pid: int
    user: str | None = None  # unknown for a pid in another namespace
    memory_mib: int | None = None
    job: str | None = None
    graphics: bool = False  # it only draws, as Xorg does


class GpuInfo(Struct, kw_only=True):
    """One GPU. An agent reports `free`, `foreign`, `unhealthy` or `excluded`.

    The broker adds `jobs`, and the states that follow from its own decisions.
    """

    index: Count
    uuid: str
    model: str | None = None
    state: str
    message: str | None = None  # why it is not free; reads on from "GPU 0 is "
    memory_total_mib: int | None = None
    memory_used_mib: int | None = None
    utilization: int | None = None
    temperature: int | None = None
    power_watts: int | None = None
    jobs: list[str] = []
    processes: list[GpuProcess] = []


class NodeReport(Struct, kw_only=True):
    """What an agent knows of its machine."""

    cpus: Count
    memory: Count  # bytes
    gpus: list[GpuInfo] = []
    driver: str | None = None
    problem: str | None = None  # why it can start no job at all
    gpu_problem: str | None = None  # why NVML tells nothing
    probing: bool = False  # NVML has yet to give its first answer
    only_user: str | None = None  # an agent without root runs its own user's jobs alone
    allow_root: bool = False
    beside_broker: bool = False  # on the broker's machine


class NodeInfo(Struct, kw_only=True):
    name: str
    kind: str = "local"
    state: str
    message: str | None = None
    cpus: int
    cpus_free: int
    memory_total_mib: int
    memory_free_mib: int  # not reserved with --mem
    driver: str | None = None
    gpus: list[GpuInfo] = []
    jobs: dict[str, str] = {}  # id: user, for each job on the node
