"""Ranks the nodes that a job fits by how much use of their GPUs it takes from later jobs."""

import math
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

from taskq_broker.scheduler.mix import Mix
from taskq_broker.scheduler.shapes import WHOLE, Gpus, Room, Shape, fits, ways_to_take
from taskq_broker.scheduler.worth import Appraiser

__all__ = ["WHOLE", "Choice", "Packer", "Rank", "Room", "Shape"]

TIE_BREAK = 1e-6  # far below a difference in worth that matters, far above rounding

Rank = tuple[float, Gpus]


class Choice(NamedTuple):
    """Where a job goes, and the free thousandths of the GPUs that it takes there."""

    room: Room
    gpus: Gpus


class Packer:
    """Learns the mix of requests, and places each where it leaves the most for that mix."""

    def __init__(self) -> None:
        self._mix = Mix()
        self._forget_ranks()

    def learn(self, shape: Shape, count: int = 1) -> None:
        """Note that `count` jobs of this shape were submitted."""
        if self._mix.learn(shape, count):
            self._forget_ranks()

    def rank(self, shape: Shape, room: Room) -> Rank | None:
        """The cost of this placement and the GPUs to take, or None if it does not fit."""
        return self._rank(shape, room) if fits(shape, room) else None

    def choose(self, shape: Shape, rooms: Iterable[Room]) -> Choice | None:
        """The cheapest of `rooms` (the first, among equals), or None if none fits."""
        best, least = None, math.inf
        for room in rooms:
            rank = self.rank(shape, room)
            if rank is not None and rank[0] < least:
                best, least = Choice(room, rank[1]), rank[0]
        return best

    def _forget_ranks(self) -> None:
        self._rank = lru_cache(1 << 16)(partial(_rank, Appraiser(self._mix.typical)))


def _rank(appraiser: Appraiser, shape: Shape, room: Room) -> Rank:
    """The least worth that the job can take from the room; among equals, the tightest fit."""
    model, free, cpus, mem = room
    before = appraiser.worth(model, free, max(0, cpus), max(0, mem))
    cpus, mem = max(0, cpus - shape.cpus), max(0, mem - shape.mem)
    slack = sum(free) - 1 / (1 + cpus)
    ranks = [
        (before - appraiser.worth(model, left, cpus, mem) + TIE_BREAK * (slack + sum(taken)), taken)
        for taken, left in ways_to_take(free, shape.gpus, shape.share)
    ]
    return min(ranks)
