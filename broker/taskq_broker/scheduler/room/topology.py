"""Keeping a job's GPUs close together, and leaving large groups whole for later jobs."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum

from taskq_broker.scheduler.room.capacity import Device


class Spread(IntEnum):
    ISLAND = 0
    NUMA_NODE = 1
    MACHINE = 2


def closest(gpus: Sequence[Device], eligible: list[int], count: int) -> tuple[Spread, list[int]]:
    """`count` of the `eligible` positions, from the smallest group that has as many."""

    def island(position: int) -> Hashable:
        return ("alone", position) if gpus[position].island is None else gpus[position].island

    def numa(position: int) -> Hashable:
        return gpus[position].numa

    in_island, in_numa = Counter(map(island, eligible)), Counter(map(numa, eligible))
    levels: list[tuple[Spread, Callable[[int], Hashable], Counter[Hashable]]] = [
        (Spread.ISLAND, island, in_island),
        (Spread.NUMA_NODE, numa, in_numa),
    ]
    spread, pool = Spread.MACHINE, eligible
    for level, group, sizes in levels:
        if roomy := [each for each in eligible if sizes[group(each)] >= count]:
            seed = min(roomy, key=lambda each: (sizes[group(each)], in_numa[numa(each)]))
            spread, pool = level, [each for each in eligible if group(each) == group(seed)]
            break
    largest_first = sorted(
        pool,
        key=lambda each: (-in_numa[numa(each)], gpus[each].numa or 0, -in_island[island(each)]),
    )
    return spread, sorted(largest_first[:count])
