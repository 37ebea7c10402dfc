"""A listing for programs that poll: many ids, or a span of time, with waiting tasks folded."""

from typing import Annotated

from msgspec import Meta, Struct

from taskq_protocol import limits
from taskq_protocol.messages.jobs import JobInfo, JobState

_Several = Annotated[list[str], Meta(max_length=limits.ITEMS_A_LIST)]


class SurveyJobs(Struct, tag=True, kw_only=True, omit_defaults=True):
    """One page of the jobs that pass every filter, in order of id. An empty filter passes all."""

    ids: _Several = []  # those that are not known are left out
    states: list[JobState] = []
    users: _Several = []
    mine: bool = False  # the caller is among `users`
    names: _Several = []
    since: float | None = None  # not ended before then
    until: float | None = None  # submitted by then
    after: str | None = None  # the `next` of the page before


class JobPaths(Struct, kw_only=True, omit_defaults=True):
    script_at: int | None = None  # which word of the command named the batch script
    script_is_inline: bool = False  # it was no file, as with --wrap
    # Slurm's patterns, in a batch job.
    input: str | None = None
    output: str | None = None
    error: str | None = None
    own_output: str | None = None  # taskq's --output, which replaces both


class Surveyed(Struct, kw_only=True, omit_defaults=True):
    # Its `dependencies` are those that are not met. It has `attempts` if they tell any more.
    job: JobInfo
    tasks: list[int] = []  # that have never started, and are all as `job` is: it is the first
    kind: int = 0  # the same in all of an array's entries whose `tasks` are alike
    limit: int | None = None  # on the running tasks of its array
    throttled: bool = False  # by that limit
    paths: JobPaths | None = None  # left out of another user's


class Survey(Struct, kw_only=True):
    found: list[Surveyed]
    now: float
    next: str | None = None
