"""Asking for a listing of jobs, and reading it page by page."""

from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import TypedDict

from msgspec.structs import replace

from taskq.selection import Id, States, job_states, one_id
from taskq.submit.environment import this_folder
from taskq.text import wire_text
from taskq.values import Duration, project_name, switch, whole_number
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.requests import JobFilter, JobPage, ListJobs
from taskq_protocol.values.lookalikes import plain

RECENT_JOBS = 1000

_Ask = Callable[[ListJobs, type[JobPage]], JobPage]


class ListOptions(TypedDict, total=False):
    """The keywords of `Client.jobs`. With any of the first five, no job is too old."""

    name: str | None  # a pattern, as in a shell
    here: bool  # submitted from the current folder
    since: date | Duration | None  # submitted since then
    node: str | None  # that they run on, or ended on
    project: str | None
    sort: str | Iterable[str] | None  # the keys; `-KEY` descends
    recent: int  # how many of the jobs and arrays that ended
    array: Id | None  # the tasks of that one alone
    fold_arrays: bool  # an entry for each array, and not for each task
    after: Id | None  # to page, the last entry of the page before


def find_jobs(
    ask: _Ask,
    state: States | None,
    user: str | None,
    limit: int | None,
    all: bool,
    *,
    name: str | None = None,
    here: bool = False,
    since: date | Duration | None = None,
    node: str | None = None,
    project: str | None = None,
    sort: str | Iterable[str] | None = None,
    recent: int = RECENT_JOBS,
    array: Id | None = None,
    fold_arrays: bool = False,
    after: Id | None = None,
) -> Iterator[JobInfo]:
    only = _job_filter(name, switch("here", here), since, node, project)
    request = ListJobs(
        states=job_states(state),
        user=None if user is None else wire_text("--user", user),
        array=None if array is None else one_id(array),
        recent=None if all or only or array is not None else whole_number("recent", recent),
        fold_arrays=fold_arrays,
        after=None if after is None else one_id(after),
        limit=None if limit is None else whole_number("limit", limit, least=1),
        only=only,
    )
    if sort == "-id" and only and fold_arrays:  # the latest few, without reading all the rest
        only.backwards = True
    elif sort is not None:
        return _in_order(ask, request, sort)
    return list_jobs(ask, request)


def _in_order(ask: _Ask, request: ListJobs, sort: str | Iterable[str]) -> Iterator[JobInfo]:
    from taskq.sorting import sort_keys, sorted_jobs

    keys = sort_keys(sort)
    if request.after:
        raise InvalidInput("`after` pages in order of id, and so not with `sort`", "use `limit`")
    jobs = list(list_jobs(ask, replace(request, limit=None)))
    return iter(sorted_jobs(jobs, keys, of_an_array=bool(request.array))[: request.limit])


def _job_filter(
    name: str | None,
    here: bool,
    since: date | Duration | None,
    node: str | None,
    project: str | None,
) -> JobFilter | None:
    only = JobFilter(node=None if node is None else plain(wire_text("--node", node)))
    if project is not None:
        only.project = project_name("--project", project)
    if name is not None:
        only.name = wire_text("--name", name)
        if not 0 < len(only.name) <= limits.PATTERN_LENGTH:
            raise InvalidInput(
                f"--name must have 1 to {limits.PATTERN_LENGTH:,} characters",
                "give a name, or a pattern such as 'train*'",
            )
    if here:
        only.folder = this_folder()
        if not only.folder:
            raise InvalidInput("--here: the current folder no longer exists", "change to another")
    if since is not None:
        from taskq.times import past

        only.since = past("--since", since).timestamp()
    return None if only == JobFilter() else only


def _options(only: JobFilter) -> str:
    given = (name for name in ("name", "folder", "since", "node", "project") if getattr(only, name))
    return " and ".join("--here" if name == "folder" else f"--{name}" for name in given)


def list_jobs(ask: _Ask, request: ListJobs) -> Iterator[JobInfo]:
    request = replace(request, share_dependencies=True)
    last: JobInfo | None = None
    while True:
        page = ask(request, JobPage)
        if request.only and not page.filtered:
            raise Refused(
                f"the broker is an older taskq, and would ignore {_options(request.only)}",
                "upgrade it; for your personal server, run `taskq server restart`",
            )
        for job in page.jobs:
            # One list for all an array's tasks, which may each have thousands.
            if last and job.array_id and job.array_id == last.array_id:
                job.dependencies = last.dependencies
            yield (last := job)
        left = None if request.limit is None else request.limit - len(page.jobs)
        if page.next is None or left == 0:
            return
        request = replace(request, after=page.next, limit=left)
