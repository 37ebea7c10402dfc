"""GPU time by day, user, project and node. It is summed as attempts end, so it outlasts them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from taskq_broker.model.jobs import Attempt
from taskq_broker.model.nodes import Node
from taskq_protocol.messages.usage import Consumption

DAY_SECONDS = 86400


class Heading(NamedTuple):
    """What GPU time is summed under."""

    day: int  # since the epoch
    user: str
    project: str  # empty for none
    node: str  # empty in the sums of release 0.1


@dataclass(slots=True)
class GpuTime:
    """In GPU-seconds. `measured` is the part of `allocated` of which the load is known."""

    allocated: float = 0.0
    measured: float = 0.0
    used: float = 0.0

    def add(self, other: "GpuTime") -> None:
        self.allocated += other.allocated
        self.measured += other.measured
        self.used += other.used


def consumption_of(attempt: Attempt, nodes: Mapping[str, Node]) -> list[Consumption]:
    """The final figures of each placement that has ended, and the latest of those that run."""
    figures = []
    for placement in attempt.placements:
        node = nodes.get(placement.node)
        if measured := node and node.measured.get(attempt.key):
            figures.append(measured.consumption)
        elif placement.consumption:
            figures.append(placement.consumption)
    return figures


def mean_load(figures: list[Consumption]) -> float | None:
    """From 0 to 1."""
    watched = sum(each.watched_seconds for each in figures)
    return min(1.0, sum(each.busy_seconds for each in figures) / watched) if watched else None


def daily_time(
    attempt: Attempt, figures: list[Consumption], until: float
) -> Iterator[tuple[int, GpuTime]]:
    """An attempt's time on each day since the epoch. Its mean load stands for all of them."""
    if not attempt.gpus or attempt.started_at is None:
        return
    start, load = attempt.started_at, mean_load(figures)
    until -= attempt.downtime
    while start < until:
        day = int(start // DAY_SECONDS)
        end = min(until, (day + 1) * DAY_SECONDS)
        held = attempt.gpus * (end - start)
        yield day, GpuTime(held) if load is None else GpuTime(held, held, held * load)
        start = end


def itemised_time(
    user: str, project: str | None, attempt: Attempt, nodes: Mapping[str, Node], until: float
) -> Iterator[tuple[Heading, GpuTime]]:
    for placement in attempt.placements:
        part = replace(attempt, placements=[placement], gpus=attempt.gpus / len(attempt.placements))
        for day, time in daily_time(part, consumption_of(part, nodes), until):
            yield Heading(day, user, project or "", placement.node), time
