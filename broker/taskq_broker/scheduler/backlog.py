"""The jobs that could start if there were room, grouped by what they ask for."""

from collections import Counter
from typing import NamedTuple

from sortedcontainers import SortedList

from taskq_broker.core.jobs import Job
from taskq_broker.core.submissions import Submission
from taskq_broker.scheduler.demand import Demand
from taskq_protocol.ids import JobId


class Ticket(NamedTuple):
    """A place in the queue: the smaller goes first."""

    tier: int
    priority: int
    number: int
    task: int | None

    @classmethod
    def of(cls, job: Job) -> "Ticket":
        return cls(job.tier, job.priority, job.number, job.task)

    @property
    def id(self) -> JobId:
        return JobId(self.number, self.task)


class Queues(dict[Demand, "SortedList[Ticket]"]):
    def __init__(self) -> None:
        self._by_user: dict[str, dict[Demand, None]] = {}
        self._tiers: Counter[int] = Counter()
        self._changed: dict[Demand, None] = {}

    def add(self, ticket: Ticket, demand: Demand) -> None:
        if demand not in self:
            self[demand] = SortedList()
            self._by_user.setdefault(demand.user, {})[demand] = None
        self[demand].add(ticket)
        self._tiers[ticket.tier] += 1
        self._changed[demand] = None

    def remove(self, ticket: Ticket, demand: Demand) -> None:
        self[demand].remove(ticket)
        if not self[demand]:
            del self[demand], self._by_user[demand.user][demand]
        self._tiers[ticket.tier] -= 1
        if not self._tiers[ticket.tier]:
            del self._tiers[ticket.tier]

    def foremost(self, user: str) -> Ticket:
        """Of the user's jobs that are not preemptible, of which there must be one."""
        return min(self[demand][0] for demand in self._by_user[user] if not demand.preemptible)

    @property
    def foremost_tier(self) -> int:
        return min(self._tiers)

    def take_changed(self) -> list[Demand]:
        """The demands that have gained a job since the last take."""
        changed, self._changed = self._changed, {}
        return [demand for demand in changed if demand in self]

    def take_all(self) -> list[Demand]:
        self._changed = {}
        return list(self)


class _Throttle:
    """Lets into the queues only as many of an array's tasks as its %LIMIT leaves room for."""

    def __init__(self, queues: Queues, limit: int) -> None:
        self._queues = queues
        self.room = limit
        self.outside: SortedList[tuple[Ticket, Demand]] = SortedList()
        self._inside: SortedList[tuple[Ticket, Demand]] = SortedList()

    def add(self, ticket: Ticket, demand: Demand) -> None:
        self.outside.add((ticket, demand))

    def remove(self, ticket: Ticket, demand: Demand) -> None:
        if (ticket, demand) in self._inside:
            self._inside.remove((ticket, demand))
            self._queues.remove(ticket, demand)
        else:
            self.outside.remove((ticket, demand))

    def level(self) -> None:
        inside, outside = self._inside, self.outside
        while inside and (len(inside) > self.room or (outside and outside[0] < inside[-1])):
            entry = inside.pop()
            self._queues.remove(*entry)
            outside.add(entry)
        while outside and len(inside) < self.room:
            entry = outside.pop(0)
            self._queues.add(*entry)
            inside.add(entry)


class Backlog:
    """A job leaves before any change to it, and enters again after."""

    def __init__(self) -> None:
        self.queues = Queues()
        self._throttles: dict[int, _Throttle] = {}

    def enter(self, submission: Submission, job: Job) -> None:
        throttle = self._throttle(submission)
        if _is_ready(submission, job):
            (throttle or self.queues).add(Ticket.of(job), Demand.of(submission, job))
        if throttle:
            throttle.room -= job.attempt is not None
            throttle.level()

    def leave(self, submission: Submission, job: Job) -> None:
        throttle = self._throttle(submission)
        if _is_ready(submission, job):
            (throttle or self.queues).remove(Ticket.of(job), Demand.of(submission, job))
        if throttle:
            throttle.room += job.attempt is not None

    def forget(self, submission: Submission) -> None:
        self._throttles.pop(submission.number, None)

    def is_throttled(self, submission: Submission, job: Job) -> bool:
        throttle = self._throttles.get(submission.number)
        return bool(throttle and (Ticket.of(job), Demand.of(submission, job)) in throttle.outside)

    def _throttle(self, submission: Submission) -> _Throttle | None:
        limit = submission.template.limit
        if limit and submission.number not in self._throttles:
            self._throttles[submission.number] = _Throttle(self.queues, limit)
        return self._throttles.get(submission.number)


def _is_ready(submission: Submission, job: Job) -> bool:
    return job.waiting and not job.held and not submission.blocks(job)
