"""The waiting demands, grouped so that a pass can rule out many by the least of them."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from sortedcontainers import SortedList

from taskq_broker.model.demand import Demand
from taskq_broker.scheduler.queue.ordering import Front, QueueEntry, Queues


class _Traits(NamedTuple):
    """What a family's members have in common."""

    tier: int
    priority: int
    demand: Demand  # with only the magnitude of each amount, or one small job would spoil the bound

    @classmethod
    def of(cls, entry: QueueEntry, demand: Demand) -> "_Traits":
        rough = demand._replace(
            cpus=demand.cpus.bit_length(),
            mem=demand.mem.bit_length() // 4,
            gpu_mem=bool(demand.gpu_mem),
            time_limit=bool(demand.time_limit),
            name=None,
        )
        return cls(entry.tier, entry.priority, rough)


class Family:
    """Demands that differ only in CPUs, memory, GPU memory, time limit and name, at one moment.

    They are in the order of their first jobs, which have one tier and priority.
    """

    def __init__(self, heads: "SortedList[tuple[QueueEntry, Demand]]") -> None:
        self.entries = [entry for entry, _ in heads]
        self.demands = [demand for _, demand in heads]
        # By whether it has a --time and by name, the job with the shortest. Filled on demand.
        self.quickest: dict[bool, dict[str, QueueEntry]] = {}

    @cached_property
    def places(self) -> dict[Demand, int]:
        return {demand: place for place, demand in enumerate(self.demands)}

    @cached_property
    def least(self) -> Demand:
        """Where this has no room, no member has."""
        demands = self.demands
        return demands[0]._replace(
            cpus=min(each.cpus for each in demands),
            mem=min(each.mem for each in demands),
            gpu_mem=min(each.gpu_mem or 0 for each in demands) or None,
            time_limit=min(each.time_limit or 0 for each in demands) or None,
            name=None,
        )

    @cached_property
    def dearest(self) -> Demand:
        """As `least`, with the most of what quotas and budgets count."""
        return self.least._replace(
            gpu_mem=max(each.gpu_mem or 0 for each in self.demands) or None,
            time_limit=max(each.time_limit or 0 for each in self.demands) or None,
        )


class Blocked:
    """A set of demands, to which part of a family can be added at no cost by its size."""

    def __init__(self) -> None:
        self._single: set[Demand] = set()
        self._parts: dict[str, list[tuple[Family, range]]] = {}  # by user

    def add(self, demand: Demand) -> None:
        self._single.add(demand)

    def add_part(self, family: Family, places: range) -> None:
        if places:
            self._parts.setdefault(family.least.user, []).append((family, places))

    def clear(self) -> None:
        self._single, self._parts = set(), {}

    def __bool__(self) -> bool:
        return bool(self._single or self._parts)

    def __contains__(self, demand: Demand) -> bool:
        return demand in self._single or any(
            family.places.get(demand, -1) in places
            for family, places in self._parts.get(demand.user, ())
        )


class Families:
    """An index of the queues, which catches up with them when it is asked."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._filed: dict[Demand, tuple[_Traits, QueueEntry]] = {}
        self._heads: dict[str, dict[_Traits, SortedList[tuple[QueueEntry, Demand]]]] = {}  # by user
        self._families: dict[_Traits, Family | None] = {}  # None since it has changed

    def all(self) -> list[Family]:
        self._catch_up()
        return [family or self._form(traits) for traits, family in self._families.items()]

    def front(self, user: str) -> Front:
        """The user must have a job that is not preemptible."""
        self._catch_up()
        own = (heads[0][0] for it, heads in self._heads[user].items() if not it.demand.preemptible)
        return Front(min(own), self._queues.first_tier)

    def put_ahead(
        self, entry: QueueEntry, user: str, since: Front
    ) -> Iterator[tuple[QueueEntry, Demand]]:
        """The jobs that its user or an administrator has put ahead of `entry` since then."""
        own, tier, now = min(since.own, entry), min(since.tier, entry.tier), self.front(user)
        if now.own < own or now.tier < tier:
            for demand, queue in self._queues.items():
                if queue[0].tier < tier or (demand.user == user and queue[0] < own):
                    yield queue[0], demand

    def _form(self, traits: _Traits) -> Family:
        family = self._families[traits] = Family(self._heads[traits.demand.user][traits])
        return family

    def _catch_up(self) -> None:
        for demand in self._queues.take_touched():
            own = self._heads.setdefault(demand.user, {})
            if filed := self._filed.pop(demand, None):
                traits, entry = filed
                own[traits].remove((entry, demand))
                self._families[traits] = None
                if not own[traits]:
                    del own[traits], self._families[traits]
            if queue := self._queues.get(demand):
                traits, entry = self._filed[demand] = _Traits.of(queue[0], demand), queue[0]
                if traits not in own:
                    own[traits] = SortedList()
                own[traits].add((entry, demand))
                self._families[traits] = None
