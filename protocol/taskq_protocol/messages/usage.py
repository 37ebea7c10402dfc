"""What attempts really used, one at a time and summed by user, project or node."""

from datetime import date
from typing import Literal

from msgspec import Struct

from taskq_protocol.messages.specs import Count, Seconds

Period = Literal["day", "week", "month"]
Subject = Literal["user", "project", "node"]


class Consumption(Struct, frozen=True, omit_defaults=True):
    """What an attempt has used on one node. None is a figure that was never measured."""

    cpu_seconds: Seconds | None = None
    peak_memory: Count | None = None  # bytes
    peak_gpu_mib: Count | None = None  # on any one GPU
    watched_seconds: Seconds = 0.0  # for which a GPU's load was known, summed over its GPUs
    busy_seconds: Seconds = 0.0  # the same, weighted by that load


class AttemptUsage(Struct, kw_only=True):
    """Over all the nodes of an attempt: the sum of its CPU time, and the highest of its peaks."""

    cpu_seconds: float | None = None
    peak_memory_mib: int | None = None
    peak_gpu_memory_mib: int | None = None
    mean_gpu_load: float | None = None  # percent


class ShowUsage(Struct, tag=True, kw_only=True, omit_defaults=True):
    """GPU time on the days from `first` to `last`, which are those of UTC."""

    first: date
    last: date
    by: Period | None = None
    user: str | None = None
    project: str | None = None
    per: Subject = "user"
    resume: date | None = None  # the `next` of the page before


class GpuHours(Struct, kw_only=True):
    first_day: date
    last_day: date
    allocated_gpu_hours: float
    used_gpu_hours: float
    unmeasured_gpu_hours: float  # allocated, but with no load known
    mean_gpu_load: float | None = None  # percent, of the hours that were measured


class UserUsage(GpuHours):
    user: str


class ProjectUsage(GpuHours):
    project: str | None  # None is the jobs that were in none


class NodeUsage(GpuHours):
    node: str | None  # None is the time from before nodes were told apart


class UsagePage(Struct):
    """The sums of some of the days, in the list that `per` asks for. A row may go on next page."""

    rows: list[UserUsage]
    next: date | None = None
    projects: list[ProjectUsage] | None = None  # None from a broker that knows of no projects
    nodes: list[NodeUsage] | None = None
