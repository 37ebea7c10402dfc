"""A user's limits and what is left of them. These fields are the JSON of `taskq quota`."""

from datetime import datetime

from msgspec import Struct


class ShowQuota(Struct, tag=True, kw_only=True, omit_defaults=True):
    user: str | None = None  # the caller, if left out
    all: bool = False  # the projects that they are not in, too


class ProjectInfo(Struct, kw_only=True):
    """None is no limit."""

    name: str
    member: bool
    default: bool  # the user's jobs are in it unless they name another
    weight: float
    guaranteed_gpus: int
    max_gpus: int | None
    gpus_held: float  # by ordinary jobs
    gpus_left: float | None  # of `max_gpus`
    preemptible_gpus: float
    gpu_hours: float | None
    gpu_hours_used: float  # this month
    gpu_hours_committed: float  # what its running jobs may still use
    gpu_hours_left: float | None  # after both
    renews_at: datetime | None


class QuotaInfo(Struct, kw_only=True):
    """None is no limit."""

    user: str
    max_gpus: int | None
    gpus_held: float  # by ordinary jobs
    gpus_left: float | None
    default_time_seconds: float | None = None
    max_time_seconds: float | None = None
    max_shell_time_seconds: float | None = None
    max_booking_seconds: float | None = None  # here, None is that they may not book
    projects: list[ProjectInfo] = []
