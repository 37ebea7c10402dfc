"""Questions about jobs. They are answered after a commit, when memory and the ledger agree."""

import time
from collections import deque
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.membership import check_project
from taskq_broker.core.node_wording import unknown_node
from taskq_broker.core.selection import named_by, unknown_job
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_broker.server.searching import Passed, Search
from taskq_broker.server.views.attempts import whole_result
from taskq_broker.server.views.jobs import JobViews, telling_state
from taskq_broker.server.views.notices import notice_views
from taskq_broker.server.views.privacy import PublicViews, sees_all_of
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.requests import JobFilter, JobPage, ListJobs
from taskq_protocol.values.ids import JobId, parse_id
from taskq_protocol.wire import codec

# A page is small enough that scheduling does not wait for it, and that it fits a message.
_PAGE_JOBS = 500
_PAGE_BYTES = 1 << 20
_PAGE_DEPENDENCIES = 200_000
_PAGE_SECONDS = 0.5  # of CPU, for what is slow to read or to explain however small it is
_SEARCH_SECONDS = 0.03
_GRAPH_QUEUE = 200_000  # far more than a page, even if most have been pruned


class JobReader:
    def __init__(self, cluster: Cluster, ledger: Ledger, viewer: Caller | None = None) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._viewer = viewer
        self._whole, self._public = JobViews(cluster), PublicViews(cluster)

    def seen_by(self, viewer: Caller) -> "JobReader":
        """Without a viewer, it shows only what everyone may see."""
        return JobReader(self._cluster, self._ledger, viewer)

    def named_by(self, text: str) -> JobId:
        return named_by(self._cluster, text)

    def submission(self, id: JobId) -> Submission:
        found = self._cluster.look_up(id.number)
        if found is None:
            raise unknown_job(self._cluster, id)
        return found

    def job(self, submission: Submission, id: JobId) -> Job:
        found = submission.jobs.get(id.task) or self._ledger.job(id)
        if found is None:
            raise unknown_job(self._cluster, id)
        return found

    def show(self, id: JobId, *, with_attempts: bool = True, with_return: bool = False) -> JobInfo:
        submission = self.submission(id)
        if submission.template.is_array and id.task is None:
            (task,) = self._ledger.jobs(id.number, [telling_state(submission)], None, 1)
            info = self.views(submission).array(submission, task)
            info.attempts = [] if with_attempts else None
        else:
            job = self.job(submission, id)
            info = self.views(submission).job(submission, job, with_attempts=with_attempts)
            if with_return and self._viewer and self._viewer.user == submission.user:
                info.result = whole_result(job)
        if with_attempts and info.notify and id.task is None:
            info.notices = notice_views(self._cluster, self._ledger.notices, id.number)
        return info

    def page(self, request: ListJobs) -> JobPage:
        if request.array:
            request = replace(request, array=str(self.named_by(request.array)))
        most = min(request.limit or _PAGE_JOBS, _PAGE_JOBS)
        only = request.only
        if only and only.project is not None:
            check_project(self._cluster, only.project)
        jobs = self._search(request, only) if only else self._listing(request, most + 1)
        page = _fill_page(_sharing_dependencies(jobs) if request.share_dependencies else jobs, most)
        page.filtered, page.filters = only is not None, JobFilter.__struct_fields__ if only else ()
        return page

    def page_of(
        self, ids: Iterable[JobId], *, with_attempts: bool = True, with_returns: bool = False
    ) -> JobPage:
        """As many of these as fit a page, without any that were pruned."""
        kept = (id for id in ids if self._cluster.tally(id))
        jobs = (self.show(id, with_attempts=with_attempts, with_return=with_returns) for id in kept)
        return _fill_page(jobs, _PAGE_JOBS)

    def graph(self, id: JobId) -> JobPage:
        self.show(id)
        page = _fill_page(self._relatives(id.number), _PAGE_JOBS)
        page.jobs.sort(key=lambda info: int(info.id))
        return page

    def views(self, submission: Submission) -> JobViews:
        return self._whole if self._sees_all_of(submission.user) else self._public

    def _sees_all_of(self, owner: str) -> bool:
        return sees_all_of(self._cluster, self._viewer, owner)

    def _is_a_node(self, name: str) -> bool:
        cluster, user = self._cluster, self._viewer.user if self._viewer else None
        return ("/" not in name and name in cluster.nodes) or bool(cluster.relay(user, name))

    def _search(self, request: ListJobs, only: JobFilter) -> Iterator[JobInfo | Passed]:
        if only.node is not None and not self._is_a_node(only.node):
            raise unknown_node(only.node)
        for each in Search(self._ledger, request, only, self.submission, self._sees_all_of):
            if isinstance(each, Passed):
                yield each
            elif each.job:
                yield self.views(each.submission).job(each.submission, each.job)
            else:
                yield self.show(JobId(each.submission.number), with_attempts=False)

    def _listing(self, request: ListJobs, most: int) -> Iterator[JobInfo]:
        after = parse_id(request.after) if request.after else JobId(0)
        first = after.number + (after.task is None)
        if request.array:
            numbers = [self.submission(parse_id(request.array)).number]
        else:
            states, user = request.states, request.user
            numbers = self._ledger.listing(first, states, user, request.recent, most + 1)
        for number in numbers:
            if request.fold_arrays:
                yield self.show(JobId(number), with_attempts=False)
                continue
            submission = self.submission(JobId(number))
            resume = after.task if number == after.number else None
            for job in self._ledger.jobs(number, request.states, resume, most):
                yield self.views(submission).job(submission, job)

    def _relatives(self, number: int) -> Iterator[JobInfo]:
        """The nearest first, so that a graph that is cut short is cut at its rim."""
        seen = {number}
        queue = deque([(number, True, True)])
        while queue:
            number, upward, downward = queue.popleft()
            if self._cluster.tally(JobId(number)) is None:  # pruned
                continue
            yield self.show(JobId(number), with_attempts=False)
            if len(queue) > _GRAPH_QUEUE:
                continue
            edges = self.submission(JobId(number)).template.edges if upward else ()
            above = [(edge.target.number, True, False) for edge in edges]
            below = [(n, False, True) for n in self._ledger.dependents(number) if downward]
            for step in above + below:
                if step[0] not in seen:
                    seen.add(step[0])
                    queue.append(step)


def _sharing_dependencies(jobs: Iterator[JobInfo | Passed]) -> Iterator[JobInfo | Passed]:
    array = None
    for info in jobs:
        if isinstance(info, JobInfo):
            if info.array_id and info.array_id == array:
                info.dependencies = []
            array = info.array_id
        yield info


def _fill_page(jobs: Iterator[JobInfo | Passed], most: int) -> JobPage:
    page = JobPage([])
    size = dependencies = 0
    deadline = time.thread_time() + _PAGE_SECONDS
    search_ends = time.monotonic() + _SEARCH_SECONDS
    for info in jobs:
        if isinstance(info, Passed):
            if time.monotonic() > search_ends:
                page.next = str(info.id)
                break
            continue
        dependencies += len(info.dependencies)
        full = len(page.jobs) == most or size > _PAGE_BYTES or dependencies > _PAGE_DEPENDENCIES
        if page.jobs and (full or time.thread_time() > deadline):
            page.next = page.jobs[-1].id
            break
        page.jobs.append(info)
        size += len(codec.pack(replace(info, dependencies=[])))
    return page
