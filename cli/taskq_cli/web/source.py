"""All that the page asks of the broker."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from taskq import BrokerInfo, Changed, Client, Diagnosis, Graph, InvalidInput, JobInfo, NodeInfo
from taskq.selection import job_states
from taskq_cli.web.actions import ACTIONS, check_owner
from taskq_cli.web.cache import REFRESH_SECONDS, Cache, Dated
from taskq_cli.web.load import Hour
from taskq_cli.web.log_window import LogWindow, latest_window
from taskq_cli.web.task_table import TaskPage, TaskTable
from taskq_protocol import limits
from taskq_protocol.load import STEP_SECONDS
from taskq_protocol.messages.quotas import ProjectInfo

ROWS = 25

_PING_SECONDS = 1.0
_DIAGNOSIS_SECONDS = _VAST_TABLE_SECONDS = 60.0
_TASKS_READ_WHOLE = 2000  # more are read only to be sorted
_VAST_TABLE_TASKS = 20_000
_ENDED_ROWS_BELOW = 5
_ENDED_PAGES = 20
_UNFINISHED = {"unfinished": "pending,running", "running": "running", "pending": "pending"}
_ENDED = {"failed": "failed", "ended": "done"}


class Snapshot(NamedTuple):
    broker: BrokerInfo
    nodes: list[NodeInfo]


class Listing(NamedTuple):
    """What to list. `after` is the `next` of the page before."""

    show: str
    user: str | None
    name: str | None
    after: str | None


class Page(NamedTuple):
    jobs: list[JobInfo]
    next: str | None
    lately_ended: list[JobInfo]


class Source:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pings = Cache[BrokerInfo](_PING_SECONDS, longest=_PING_SECONDS)
        self._snapshots = Cache[Snapshot]()
        self._projects = Cache[list[ProjectInfo]]()
        self._hours = Cache[Hour](STEP_SECONDS)
        self._pages = Cache[Page]()
        self._jobs = Cache[JobInfo]()
        self._diagnosed = Cache[JobInfo](_DIAGNOSIS_SECONDS)
        self._graphs = Cache[Graph]()
        self._logs = Cache[LogWindow](longest=REFRESH_SECONDS)  # each read limits its own time
        self._tables = Cache[TaskTable](keys=8)
        self._vast_tables = Cache[TaskTable](_VAST_TABLE_SECONDS, keys=2)
        self._task_pages = Cache[TaskPage]()

    def broker(self) -> BrokerInfo:
        """Asked before all that the page depends on, so that no kept answer hides an outage."""
        return self._pings.get((), lambda _: self._client.ping())

    def snapshot(self) -> Dated[Snapshot]:
        broker = self.broker()
        return self._snapshots.dated((), lambda _: Snapshot(broker, self._client.nodes()))

    def projects(self) -> list[ProjectInfo]:
        if "project" not in self.broker().features:
            return []
        return self._projects.get((), lambda _: self._client.quota(all=True).projects)

    def hour(self, broker: BrokerInfo) -> Hour:
        return self._hours.get(broker.pid, lambda _: Hour(self._client.load_history()))

    def page(self, listing: Listing) -> Dated[Page]:
        self.broker()
        return self._pages.dated(listing, lambda _: self._page(listing))

    def job(self, id: str) -> Dated[JobInfo]:
        self.broker()
        return self._jobs.dated(id, lambda _: self._client.job(id).info())

    def tasks(self, id: str, show: str, sort: str, after: str | None) -> Dated[TaskPage]:
        """`after` is the `next` of the page before."""
        array, states = self.job(id).value, _any_states(show)
        if array.task_counts is None:
            raise InvalidInput(f"job {id} is not an array")
        if not sort and array.task_counts.total > _TASKS_READ_WHOLE:
            key = array.id, show, after
            return self._task_pages.dated(key, lambda _: self._task_page(array, states, after))
        if not re.fullmatch("[0-9]{1,9}", after or "0"):
            raise InvalidInput("there is no such page")
        tables = self._vast_tables if array.task_counts.total > _VAST_TABLE_TASKS else self._tables
        table, age = tables.dated(array.id, lambda last: self._table(array, last))
        wanted = job_states(states)
        tasks = [task for task in table.in_order(sort) if not wanted or task.state in wanted]
        first = int(after or 0)
        next = str(first + ROWS) if first + ROWS < len(tasks) else None
        return Dated(TaskPage(table, tasks[first : first + ROWS], next, first, len(tasks)), age)

    def diagnosis(self, job: JobInfo) -> Diagnosis | None:
        """It takes reading a log, and changes only with the attempt."""
        if job.state != "failed":
            return None
        handle, key = self._client.job(job.id), (job.id, job.ended_at)
        return self._diagnosed.get(key, lambda _: handle.info(diagnose=True)).diagnosis

    def graph(self, id: str) -> Graph:
        return self._graphs.get(id, lambda _: self._client.graph(id))

    def log(self, id: str, attempt: int | None, rank: int) -> LogWindow:
        job = self._client.job(id)
        key = id, attempt, rank
        return self._logs.get(key, lambda last: latest_window(job, attempt, rank, last))

    def whole_log(self, id: str, attempt: int | None, rank: int) -> Iterator[bytes]:
        return self._client.job(id).stream_logs(attempt=attempt, rank=rank)

    def act(self, action: str, id: str) -> Changed:
        job = self._client.job(id).info()
        check_owner(job, self.broker().user)
        try:
            return ACTIONS[action](self._client, job.id)
        finally:
            tasks = self._tables, self._vast_tables, self._task_pages
            for cache in (self._jobs, self._pages, self._graphs, *tasks):
                cache.clear()

    def _table(self, array: JobInfo, last: TaskTable | None) -> TaskTable:
        if last and array.ended and array == last.array:
            return last
        return TaskTable(array, self._client.jobs(array=array.id))

    def _task_page(self, array: JobInfo, states: str | None, after: str | None) -> TaskPage:
        tasks = self._client.jobs(states, limit=ROWS + 1, array=array.id, after=after)
        next = tasks[ROWS - 1].id if len(tasks) > ROWS else None
        return TaskPage(TaskTable(array, tasks), tasks[:ROWS], next)

    def _page(self, listing: Listing) -> Page:
        show, user, name, after = listing
        if name is None and show in _ENDED:
            return self._ended_page(listing)
        jobs = self._client.jobs(
            _any_states(show) or (None if name else _UNFINISHED[show]),
            user,
            ROWS + 1,
            name=name and _pattern(name),
            sort="-id" if name else None,
            fold_arrays=True,
            after=after,
        )
        if len(jobs) > ROWS:
            return Page(jobs[:ROWS], jobs[ROWS - 1].id, [])
        if name or after or show != "unfinished":
            return Page(jobs, None, [])
        ended = [job for job in self._latest("done", user, _ENDED_ROWS_BELOW) if job.ended]
        return Page(jobs, None, ended[:_ENDED_ROWS_BELOW])

    def _ended_page(self, listing: Listing) -> Page:
        """These are in order of ending, which the broker cannot page by; `after` counts pages."""
        if (listing.after or "0") not in map(str, range(_ENDED_PAGES)):
            raise InvalidInput("there is no such page", "older jobs are in `taskq list --all`")
        number = int(listing.after or 0) + 1
        jobs = self._latest(_ENDED[listing.show], listing.user, number * ROWS + 1)
        more = len(jobs) > number * ROWS and number < _ENDED_PAGES
        return Page(jobs[(number - 1) * ROWS : number * ROWS], str(number) if more else None, [])

    def _latest(self, state: str, user: str | None, count: int) -> list[JobInfo]:
        """The newest first, after any array that goes on but has such tasks."""
        jobs = self._client.jobs(state, user, recent=count, fold_arrays=True)
        jobs.sort(key=lambda job: (not job.ended, job.ended_at or job.submitted_at, int(job.id)))
        return jobs[::-1]


def _any_states(show: str) -> str | None:
    """Of an array's tasks and of what a search finds, the first list has all."""
    if show not in _UNFINISHED | _ENDED:
        raise InvalidInput(f"there is no list of {show!r} jobs")
    return None if show == "unfinished" else (_UNFINISHED | _ENDED)[show]


def _pattern(search: str) -> str:
    """For names that hold it in either case. `*` and a space stand for any text."""
    search = search[: (limits.PATTERN_LENGTH - 2) // 4].replace(" ", "*")

    def spellings(letter: str) -> str:
        cases = sorted({each for each in (letter, letter.swapcase()) if len(each) == 1})
        return f"[{''.join(cases)}]" if len(cases) > 1 or letter in "[?" else letter

    return f"*{''.join(map(spellings, search))}*"
