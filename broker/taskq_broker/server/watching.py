"""Clients that want to hear of each job as it ends.

A watch outlasts its calls, so that an ending costs the same however many jobs are left.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from taskq_broker.core.changes import Changes
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.core.selection import select, without_overlap
from taskq_broker.core.steps import Steps
from taskq_broker.server.calls import OpenCall
from taskq_broker.server.errands import Errands
from taskq_broker.server.queries import JobReader
from taskq_broker.server.waiting import LEAST_WEIGHT
from taskq_protocol import limits
from taskq_protocol.errors import Refused
from taskq_protocol.messages.requests import Endings, Watch
from taskq_protocol.values.ids import JobId

_KEEP_SECONDS = 30.0  # a client that stays away longer starts again


@dataclass(slots=True)
class _Watch:
    unfinished: set[JobId] = field(default_factory=set)
    untold: deque[JobId] = field(default_factory=deque)
    with_returns: bool = False
    pages_sent: int = 0
    last_page: Endings = field(default_factory=Endings)  # in case the reply was lost
    call: OpenCall | None = None
    deadline: float = 0.0  # of the call, or without one, of the watch

    @property
    def left(self) -> int:
        return len(self.unfinished) + len(self.untold)

    @property
    def weight(self) -> int:
        """In ids, of which a job on its last page is worth about ten."""
        return max(self.left + 10 * len(self.last_page.jobs), LEAST_WEIGHT)


class Watches:
    def __init__(self, long_answers: Errands) -> None:
        self._long_answers = long_answers
        self._watches: dict[tuple[str, str], _Watch] = {}  # by user and token

    @property
    def next_deadline(self) -> float:
        return min((watch.deadline for watch in self._watches.values()), default=float("inf"))

    def add(self, cluster: Cluster, call: OpenCall, request: Watch) -> Steps[None]:
        key = call.caller.user, request.token
        if request.page == 0 and key not in self._watches:
            watch = yield from _open(cluster, request.ids)
            watch.with_returns = request.with_returns
            call = self._long_answers.latest(call)
            self._make_room(call.caller.user, watch.weight)
            self._watches[key] = watch
        if key not in self._watches:
            call.answer(Endings(forgotten=True))
            return
        watch = self._watches[key]
        if request.page < watch.pages_sent:
            call.answer(watch.last_page)
        else:
            watch.call, watch.deadline = call, cluster.now.monotonic + request.seconds

    def on_commit(self, changes: Changes) -> None:
        if not self._watches:
            return
        ended = [id for id, job in changes.jobs.items() if job.ended]
        for watch in self._watches.values():
            watch.untold.extend(id for id in ended if id in watch.unfinished)
            watch.unfinished.difference_update(ended)

    def due(
        self, cluster: Cluster, reader: JobReader
    ) -> Iterator[tuple[OpenCall, Callable[[], Endings]]]:
        """The calls whose time has come, each with the work of answering it."""
        now = cluster.now.monotonic
        for key, watch in list(self._watches.items()):
            call = watch.call
            if call and (watch.untold or not watch.left or now >= watch.deadline):
                watch.call, watch.deadline = None, now + _KEEP_SECONDS
                if not is_revoked(cluster, call.caller):
                    yield call, partial(self._turn_page, key, reader.seen_by(call.caller))
            if not watch.left or now >= watch.deadline:
                self._watches.pop(key, None)

    def _turn_page(self, key: tuple[str, str], reader: JobReader) -> Endings:
        watch = self._watches[key]
        try:
            watch.last_page = _next_page(watch, reader)
        except Exception:
            del self._watches[key]  # or it would go on without the endings of this page
            raise
        watch.pages_sent += 1
        return watch.last_page

    def _make_room(self, user: str, wanted: int) -> None:
        """Forgets the user's oldest watches, so that abandoned ones cannot fill the memory."""
        for key, watch in reversed(list(self._watches.items())):
            if key[0] == user:
                wanted += watch.weight
                if wanted > limits.PENDING_JOBS_A_USER:
                    del self._watches[key]


def _open(cluster: Cluster, ids: list[str]) -> Steps[_Watch]:
    tasks: list[JobId] = []
    for named in without_overlap((yield from select(cluster, ids))):
        tasks += (found := _tasks(cluster, named))
        if len(tasks) > limits.JOBS_A_REQUEST:
            raise Refused(f"at most {limits.JOBS_A_REQUEST:,} jobs can be watched at once")
        if cluster.pace.due(len(found)):
            yield
    watch = _Watch()
    for id in tasks:  # in one step, or an ending could be missed
        submission = cluster.submissions.get(id.number)
        if submission and not submission.jobs[id.task].ended:
            watch.unfinished.add(id)
        else:
            watch.untold.append(id)
    return watch


def _tasks(cluster: Cluster, id: JobId) -> list[JobId]:
    if id.task is not None:
        return [id]
    if submission := cluster.submissions.get(id.number):
        return [job.id for job in submission.jobs.values()]
    tasks = cluster.archive.tasks(id.number, 0, limits.NUMBER)
    return [JobId(id.number, task) for task in tasks] or [id]


def _next_page(watch: _Watch, reader: JobReader) -> Endings:
    taken: list[JobId] = []

    def take() -> Iterator[JobId]:
        while watch.untold:
            taken.append(watch.untold.popleft())
            yield taken[-1]

    page = reader.page_of(take(), with_returns=watch.with_returns)
    if page.next:  # the last one did not fit
        watch.untold.appendleft(taken.pop())
    retried = {job.id for job in page.jobs if not job.ended}
    watch.unfinished.update(id for id in taken if str(id) in retried)
    return Endings(jobs=[job for job in page.jobs if job.ended], left=watch.left)
