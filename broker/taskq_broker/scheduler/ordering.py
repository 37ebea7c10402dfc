"""Whose turn it is: by an administrator's word, fair share, the user's priorities, then age."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence

from taskq_broker.scheduler.backlog import Queues, Ticket
from taskq_broker.scheduler.demand import Demand


class Line:
    """Offers jobs in order. The caller says of each what became of it, or its demand is dropped.

    Priorities order only a user's own jobs, so they never enter the comparison of users.
    """

    def __init__(
        self, queues: Queues, demands: Iterable[Demand], score: Callable[[str], float]
    ) -> None:
        self._queues, self._score = queues, score
        self._heads: dict[str, list[tuple[Ticket, int, Demand]]] = {}
        for demand in demands:
            self.offer_again(demand)

    def __iter__(self) -> Iterator[tuple[Ticket, Demand, int]]:
        """Each job, its demand, and how many of that demand are ahead of it."""
        users = sorted(map(self._standing, self._heads))
        while users:
            *_, user = heapq.heappop(users)
            ticket, position, demand = heapq.heappop(self._heads[user])
            yield ticket, demand, position
            if self._heads[user]:
                heapq.heappush(users, self._standing(user))

    def offer_again(self, demand: Demand, position: int = 0) -> None:
        queue: Sequence[Ticket] = self._queues.get(demand, ())
        if position < len(queue):
            heads = self._heads.setdefault(demand.user, [])
            heapq.heappush(heads, (queue[position], position, demand))

    def _standing(self, user: str) -> tuple[int, float, int, str]:
        ticket = self._heads[user][0][0]
        return ticket.tier, self._score(user), ticket.number, user
