"""Whose turn it is: by an administrator's word, guarantees, fair share, priorities, then age."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse
from typing import NamedTuple, TypeVar

from sortedcontainers import SortedList

from taskq_broker.model.demand import Demand
from taskq_broker.model.jobs import Job
from taskq_protocol.values.ids import JobId

T = TypeVar("T")


class QueueEntry(NamedTuple):
    """A place in the queue: the smaller goes first."""

    tier: int
    priority: int
    number: int
    task: int | None

    @classmethod
    def of(cls, job: Job) -> "QueueEntry":
        return cls(job.tier, job.priority, job.number, job.task)

    @property
    def id(self) -> JobId:
        return JobId(self.number, self.task)

    @property
    def age(self) -> tuple[int, int]:
        """The older is the smaller."""
        return self.number, self.task or 0


class Front(NamedTuple):
    """The front of the queue at some moment, as one user sees it."""

    own: QueueEntry  # their foremost job
    tier: int  # the foremost place that an administrator has given any job


def _discard_all(items: "SortedList[T]", unwanted: list[T]) -> None:
    if len(unwanted) * 20 < len(items):
        for item in unwanted:
            items.discard(item)
        return
    kept = list(filterfalse(set(unwanted).__contains__, items))
    items.clear()
    items.update(kept)


class Queues(dict[Demand, "SortedList[QueueEntry]"]):
    """The jobs that could start, in order, for each demand."""

    def __init__(self) -> None:
        self._tiers: Counter[int] = Counter()
        self._changed: dict[Demand, None] = {}
        self._touched: dict[Demand, None] = {}

    def add(self, entry: QueueEntry, demand: Demand) -> None:
        if demand not in self:
            self[demand] = SortedList()
        self[demand].add(entry)
        self._tiers[entry.tier] += 1
        self._changed[demand] = self._touched[demand] = None

    def add_all(self, entries: list[QueueEntry], demand: Demand) -> None:
        self.add(entries[0], demand)
        self[demand].update(entries[1:])
        self._tiers.update(entry.tier for entry in entries[1:])

    def remove_all(self, entries: list[QueueEntry], demand: Demand) -> None:
        _discard_all(self[demand], entries[1:])
        self._tiers.subtract(Counter(entry.tier for entry in entries[1:]))
        self.remove(entries[0], demand)
        self._tiers = +self._tiers

    def remove(self, entry: QueueEntry, demand: Demand) -> None:
        self[demand].remove(entry)
        if not self[demand]:
            del self[demand]
        self._touched[demand] = None
        self._tiers[entry.tier] -= 1
        if not self._tiers[entry.tier]:
            del self._tiers[entry.tier]

    @property
    def first_tier(self) -> int:
        return min(self._tiers)

    def take_changed(self) -> list[Demand]:
        """The demands that have gained a job since the last take."""
        changed, self._changed = self._changed, {}
        return [demand for demand in changed if demand in self]

    def take_touched(self) -> Iterable[Demand]:
        """The demands that have gained or lost a job since the last such take."""
        touched, self._touched = self._touched, {}
        return touched


class Line:
    """Offers jobs in order. The caller says of each what became of it, or its demand is dropped.

    Priorities order only a user's own jobs, so they never enter the comparison of users.
    """

    def __init__(
        self, queues: Queues, demands: Iterable[Demand], score: Callable[[str], float]
    ) -> None:
        self._queues, self._score = queues, score
        self._heads: dict[str, list[tuple[QueueEntry, int, Demand]]] = {}
        self._offered: set[str] = set()  # whose jobs, since the last was taken
        for demand in demands:
            self.offer_again(demand)

    def __iter__(self) -> Iterator[tuple[QueueEntry, Demand, int]]:
        """Each job, its demand, and how many of that demand are ahead of it."""
        users = sorted(map(self._standing, self._heads))
        while users:
            *_, user = heapq.heappop(users)
            entry, position, demand = heapq.heappop(self._heads[user])
            self._offered = {user}
            yield entry, demand, position
            if len(self._offered) > 1:
                users = sorted(map(self._standing, filter(self._heads.get, self._heads)))
            elif self._heads[user]:
                heapq.heappush(users, self._standing(user))

    def offer_again(self, demand: Demand, position: int = 0) -> None:
        queue: Sequence[QueueEntry] = self._queues.get(demand, ())
        if position < len(queue):
            heads = self._heads.setdefault(demand.user, [])
            heapq.heappush(heads, (queue[position], position, demand))
            self._offered.add(demand.user)

    def _standing(self, user: str) -> tuple[int, float, int, str]:
        entry = self._heads[user][0][0]
        return entry.tier, self._score(user), entry.number, user


class _Lane(NamedTuple):
    borrows: bool  # its jobs do not fit in what is left of their project's guarantee
    project: str
    user: str


_Standing = tuple[int, bool, tuple[float, float], int, _Lane]


class ProjectLine:
    """As `Line`, where some jobs are in projects.

    A start moves all of its project's users back, and may leave their jobs without a guarantee.
    Nobody moves forward by it, so each is put right only on reaching the front.
    """

    def __init__(
        self,
        queues: Queues,
        demands: Iterable[Demand],
        scores: Callable[[Demand], tuple[float, float]],
        is_guaranteed: Callable[[Demand], bool],
    ) -> None:
        self._queues, self._scores, self._is_guaranteed = queues, scores, is_guaranteed
        self._heads: dict[_Lane, list[tuple[QueueEntry, int, Demand]]] = {}
        self._moved: dict[_Lane, None] = {}
        for demand in demands:
            self.offer_again(demand)

    def __iter__(self) -> Iterator[tuple[QueueEntry, Demand, int]]:
        order: list[_Standing] = []
        latest: dict[_Lane, _Standing] = {}  # a lane's other places in `order` are void
        while True:
            for lane in filter(self._heads.get, self._moved):
                latest[lane] = self._standing(lane)
                heapq.heappush(order, latest[lane])
            self._moved = {}
            if not order:
                return
            standing = heapq.heappop(order)
            if latest.get(lane := standing[-1]) is not standing:
                continue
            del latest[lane]
            self._moved[lane] = None
            if standing == self._standing(lane):
                entry, position, demand = heapq.heappop(self._heads[lane])
                if lane.borrows or self._is_guaranteed(demand):
                    yield entry, demand, position
                else:
                    self.offer_again(demand, position)

    def offer_again(self, demand: Demand, position: int = 0) -> None:
        queue: Sequence[QueueEntry] = self._queues.get(demand, ())
        if position < len(queue):
            lane = _Lane(not self._is_guaranteed(demand), demand.project or "", demand.user)
            heapq.heappush(self._heads.setdefault(lane, []), (queue[position], position, demand))
            self._moved[lane] = None

    def _standing(self, lane: _Lane) -> _Standing:
        entry, _, demand = self._heads[lane][0]
        return entry.tier, lane.borrows, self._scores(demand), entry.number, lane
