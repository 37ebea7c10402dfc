"""All that the page asks of the broker."""

from collections.abc import Iterator
from typing import NamedTuple

from taskq import BrokerInfo, Client, Diagnosis, Graph, InvalidInput, JobInfo, NodeInfo
from taskq_cli.web.cache import Cache
from taskq_cli.web.load import Hour
from taskq_cli.web.log_window import LogWindow, latest_window
from taskq_protocol.load import STEP_SECONDS

ROWS = 25

_DIAGNOSIS_SECONDS = 60.0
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
    array: str | None
    after: str | None


class Page(NamedTuple):
    jobs: list[JobInfo]
    next: str | None
    lately_ended: list[JobInfo]


class Source:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._snapshots = Cache[Snapshot]()
        self._hours = Cache[Hour](STEP_SECONDS)
        self._pages = Cache[Page]()
        self._jobs = Cache[JobInfo]()
        self._diagnosed = Cache[JobInfo](_DIAGNOSIS_SECONDS)
        self._graphs = Cache[Graph]()
        self._logs = Cache[LogWindow]()

    def snapshot(self) -> Snapshot:
        client = self._client
        return self._snapshots.get((), lambda _: Snapshot(client.ping(), client.nodes()))

    def hour(self, broker: BrokerInfo) -> Hour:
        return self._hours.get(broker.pid, lambda _: Hour(self._client.load_history()))

    def page(self, listing: Listing) -> Page:
        if listing.show not in _UNFINISHED | _ENDED:
            raise InvalidInput(f"there is no list of {listing.show!r} jobs")
        return self._pages.get(listing, lambda _: self._page(listing))

    def job(self, id: str) -> JobInfo:
        return self._jobs.get(id, lambda _: self._client.job(id).info())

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

    def _page(self, listing: Listing) -> Page:
        show, user, array, after = listing
        if array is None and show in _ENDED:
            return self._ended_page(listing)
        jobs = self._client.jobs(
            None if array and show == "unfinished" else (_UNFINISHED | _ENDED)[show],
            user,
            ROWS + 1,
            array=array,
            fold_arrays=array is None,
            after=after,
        )
        if len(jobs) > ROWS:
            return Page(jobs[:ROWS], jobs[ROWS - 1].id, [])
        if array or after or show != "unfinished":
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
