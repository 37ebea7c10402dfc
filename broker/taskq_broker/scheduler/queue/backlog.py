"""The jobs that could start if there were room, grouped by what they ask for."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from sortedcontainers import SortedList

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.queue.ordering import QueueEntry, Queues

_FEW_JOBS = 16


class _Throttle:
    """Lets into the queues only as many of an array's tasks as its %LIMIT leaves room for."""

    def __init__(self, queues: Queues, limit: int) -> None:
        self._queues = queues
        self.slots = limit
        self.outside: SortedList[tuple[QueueEntry, Demand]] = SortedList()
        self._inside: SortedList[tuple[QueueEntry, Demand]] = SortedList()

    @property
    def spare(self) -> int:
        return self.slots - len(self._inside)

    def add(self, entry: QueueEntry, demand: Demand) -> None:
        self.outside.add((entry, demand))

    def remove(self, entry: QueueEntry, demand: Demand) -> None:
        if (entry, demand) in self._inside:
            self._inside.remove((entry, demand))
            self._queues.remove(entry, demand)
        else:
            self.outside.remove((entry, demand))

    def remove_all(self, leaving: set[QueueEntry]) -> None:
        for demand, entries in _by_demand(pair for pair in self._inside if pair[0] in leaving):
            self._queues.remove_all(entries, demand)
        for side in (self._inside, self.outside):
            kept = [pair for pair in side if pair[0] not in leaving]
            side.clear()
            side.update(kept)

    def level(self) -> None:
        inside, outside = self._inside, self.outside
        while inside and (len(inside) > self.slots or (outside and outside[0] < inside[-1])):
            last = inside.pop()
            self._queues.remove(*last)
            outside.add(last)
        if (room := min(self.slots - len(inside), len(outside))) > _FEW_JOBS:
            admitted = outside[:room]
            del outside[:room]
            inside.update(admitted)
            for demand, entries in _by_demand(admitted):
                self._queues.add_all(entries, demand)
        while outside and len(inside) < self.slots:
            first = outside.pop(0)
            self._queues.add(*first)
            inside.add(first)


class Backlog:
    """A job leaves before any change to it, and enters again after."""

    def __init__(self) -> None:
        self.queues = Queues()
        self._throttles: dict[int, _Throttle] = {}

    def enter(self, submission: Submission, job: Job) -> None:
        throttle = self._throttle(submission)
        if _is_ready(submission, job):
            (throttle or self.queues).add(QueueEntry.of(job), submission.demand_of(job))
        if throttle:
            throttle.slots -= job.attempt is not None
            throttle.level()

    def leave(self, submission: Submission, job: Job) -> None:
        throttle = self._throttle(submission)
        if _is_ready(submission, job):
            (throttle or self.queues).remove(QueueEntry.of(job), submission.demand_of(job))
        if throttle:
            throttle.slots += job.attempt is not None

    def enter_all(self, submission: Submission, jobs: Collection[Job]) -> None:
        """As `enter` for each, at a fraction of the cost."""
        if len(jobs) <= _FEW_JOBS:
            for job in jobs:
                self.enter(submission, job)
        elif throttle := self._throttle(submission):
            throttle.outside.update(_ready(submission, jobs))
            throttle.slots -= sum(job.attempt is not None for job in jobs)
            throttle.level()
        else:
            for demand, entries in _by_demand(_ready(submission, jobs)):
                self.queues.add_all(entries, demand)

    def leave_all(self, submission: Submission, jobs: Collection[Job]) -> None:
        if len(jobs) <= _FEW_JOBS:
            for job in jobs:
                self.leave(submission, job)
            return
        ready = _ready(submission, jobs)
        if throttle := self._throttle(submission):
            throttle.remove_all({entry for entry, _ in ready})
            throttle.slots += sum(job.attempt is not None for job in jobs)
        else:
            for demand, entries in _by_demand(ready):
                self.queues.remove_all(entries, demand)

    @contextmanager
    def without(self, submission: Submission, jobs: Collection[Job]) -> Iterator[None]:
        """For a change to the submission that bears on these of its jobs."""
        self.leave_all(submission, jobs)
        yield
        self.enter_all(submission, jobs)

    def forget(self, submission: Submission) -> None:
        self._throttles.pop(submission.number, None)

    def is_throttled(self, submission: Submission, job: Job) -> bool:
        throttle = self._throttles.get(submission.number)
        return bool(
            throttle and (QueueEntry.of(job), submission.demand_of(job)) in throttle.outside
        )

    def throttled(self, submission: Submission) -> tuple[int, Iterator[QueueEntry]]:
        """How many more tasks an array's limit lets into the queues, and those it keeps out."""
        if throttle := self._throttles.get(submission.number):
            return throttle.spare, (entry for entry, _ in throttle.outside)
        return submission.template.limit or 0, iter(())

    def _throttle(self, submission: Submission) -> _Throttle | None:
        limit = submission.template.limit
        if limit and submission.number not in self._throttles:
            self._throttles[submission.number] = _Throttle(self.queues, limit)
        return self._throttles.get(submission.number)


def _ready(submission: Submission, jobs: Iterable[Job]) -> Iterable[tuple[QueueEntry, Demand]]:
    if None in submission.unmet:
        jobs = (job for job in jobs if job.started)
    ready = (job for job in jobs if _is_ready(submission, job))
    return ((QueueEntry.of(job), submission.demand_of(job)) for job in ready)


def _by_demand(
    pairs: Iterable[tuple[QueueEntry, Demand]],
) -> Iterable[tuple[Demand, list[QueueEntry]]]:
    """By identity, since a demand is slow to hash. Equal ones may come in several groups."""
    groups: dict[int, tuple[Demand, list[QueueEntry]]] = {}
    for entry, demand in pairs:
        if id(demand) not in groups:
            groups[id(demand)] = demand, []
        groups[id(demand)][1].append(entry)
    return groups.values()


def _is_ready(submission: Submission, job: Job) -> bool:
    return job.waiting and not (job.held or job.between_attempts or submission.blocks(job))
