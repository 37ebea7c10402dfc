"""Ranks the nodes that a job fits by how much use of their GPUs it takes from later jobs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

WHOLE = 1000
CPU_ROUNDING = 1e-6

Rank = tuple[float, tuple[int, ...]]


class Shape(NamedTuple):
    """What a job asks of one node: `share` thousandths of each of `gpus` GPUs, and the rest."""

    gpus: int
    share: int
    cpus: float
    mem: int
    models: frozenset[str] | None = None


class Room(NamedTuple):
    """What is free on a node. `gpus` holds the free thousandths of each GPU, sorted."""

    model: str
    gpus: tuple[int, ...]
    cpus: float
    mem: int


class Choice(NamedTuple):
    """Where a job goes, and the free thousandths of the GPUs that it takes there."""

    room: Room
    gpus: tuple[int, ...]


class Packer:
    """Learns the mix of requests, and places each where it leaves the most for that mix."""

    def __init__(self) -> None:
        self._seen: Counter[Shape] = Counter(Shape(gpus, WHOLE, 0, 0) for gpus in (1, 2, 4, 8))
        self._until_review = self._interval = 8
        self._ranks = lru_cache(1 << 17)(self._rank)
        self._worths = lru_cache(1 << 16)(self._worth)
        self._review()

    def learn(self, shape: Shape, count: int = 1) -> None:
        """Note that `count` jobs of this shape were submitted."""
        if shape.gpus and shape.share:
            self._seen[shape] += count
        self._until_review -= count
        if self._until_review <= 0:
            self._until_review = self._interval = min(2 * self._interval, 4096)
            self._review()

    def rank(self, shape: Shape, room: Room) -> Rank | None:
        """The cost of this placement and the GPUs to take, or None if it does not fit."""
        return self._ranks(shape, room)

    def choose(self, shape: Shape, rooms: Iterable[Room]) -> Choice | None:
        """The cheapest of `rooms` (the first, among equals), or None if none fits."""
        best, least = None, float("inf")
        for room in rooms:
            rank = self._ranks(shape, room)
            if rank is not None and rank[0] < least:
                best, least = Choice(room, rank[1]), rank[0]
        return best

    def _review(self) -> None:
        common = self._seen.most_common(32)
        total = sum(count for _, count in common)
        self._mix = [(*shape, count / total) for shape, count in common]
        self._seen = Counter({s: (n + 1) // 2 for s, n in self._seen.most_common(256)})
        self._ranks.cache_clear()
        self._worths.cache_clear()

    def _rank(self, shape: Shape, room: Room) -> Rank | None:
        cpus, mem = room.cpus - shape.cpus, room.mem - shape.mem
        if cpus < -CPU_ROUNDING or mem < 0:
            return None
        if shape.models is not None and room.model not in shape.models:
            return None
        return min(
            (
                (
                    self._worths(*room)
                    - self._worths(room.model, left, cpus, mem)
                    + 1e-6 * (sum(left) + sum(taken))
                    + 1e-9 * cpus,
                    taken,
                )
                for taken, left in _ways(room.gpus, shape.gpus, shape.share)
            ),
            default=None,
        )

    def _worth(self, model: str, free: tuple[int, ...], cpus: float, mem: int) -> float:
        worth = 0.0
        for gpus, share, its_cpus, its_mem, models, weight in self._mix:
            if its_cpus > cpus or its_mem > mem or (models is not None and model not in models):
                continue
            usable = [each for each in free if each >= share]
            if len(usable) < gpus:
                continue
            copies: float = sum(each // share for each in usable) // gpus
            if its_cpus:
                copies = min(copies, cpus // its_cpus)
            if its_mem:
                copies = min(copies, mem // its_mem)
            worth += weight * (sum(usable) + copies * gpus * share)
        return worth


def _ways(
    free: tuple[int, ...], gpus: int, share: int
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The GPUs that a request might take, each with what would then be free."""
    if not gpus:
        yield (), free
        return
    seen = set()
    for start in range(len(free) - gpus + 1):
        taken = free[start : start + gpus]
        if taken[0] >= share and taken not in seen:
            seen.add(taken)
            left = (*free[:start], *(each - share for each in taken), *free[start + gpus :])
            yield taken, tuple(sorted(left))
