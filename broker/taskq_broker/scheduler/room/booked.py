"""What bookings leave to a job on a node, and what they keep for it.

That a job is gone in time is a promise, so it goes by limits and grace, never by a prediction.
"""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

from taskq_broker.model.bookings import Booking
from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.packing.ranking import Packer
from taskq_broker.scheduler.room.capacity import Capacity
from taskq_broker.scheduler.room.filtering import fitting_gpus, shortage
from taskq_broker.scheduler.room.placing import Spot, choose

# For the broker to notice the time, for its order to arrive, and for a process to die.
_SPARE_SECONDS = 2.0


def clear_by(booking: Booking, node: Node) -> float:
    """When the last process of another's job must be gone."""
    return booking.start - node.report.epilog_seconds - _SPARE_SECONDS


def is_gone_in_time(booking: Booking, node: Node, key: str, now: float) -> bool:
    """Of an attempt that is there, by its own time limit."""
    return node.end_of(key, now) + node.report.epilog_seconds < booking.start


def last_stop(booking: Booking, node: Node, grace: float | None, *, preemptible: bool) -> float:
    """When another's job must have had its SIGTERM."""
    grace = node.report.kill_grace if grace is None else grace
    return clear_by(booking, node) - (min(grace, booking.max_grace) if preemptible else grace)


def last_start(booking: Booking, node: Node, demand: Demand) -> float:
    """When another's job must have started. A preemptible one is stopped, whatever its limit."""
    stop = last_stop(booking, node, demand.grace, preemptible=demand.preemptible)
    return stop if demand.preemptible else stop - (demand.time_limit or inf)


def barring(
    demand: Demand, node: Node, start: float, latest: float | None = None
) -> Iterator[Booking]:
    """Those that keep the job out, if it starts at `start` or at some time up to `latest`."""
    for booking in node.bookings:
        if booking.end <= start or booking.is_for(demand):
            continue
        if demand.preemptible and start >= booking.lends_from:
            continue
        if (latest or start) > last_start(booking, node, demand):
            yield booking


def unbooked(
    demand: Demand, node: Node, capacity: Capacity, start: float, latest: float | None = None
) -> Capacity:
    """The part of `capacity` that bookings leave to the job."""
    if not node.bookings or not (bars := list(barring(demand, node, start, latest))):
        return capacity
    gpus = tuple(
        gpu._replace(free=0) if any(each.covers([gpu.gpu_index]) for each in bars) else gpu
        for gpu in capacity.gpus
    )
    # Fewer than none, since a job may ask for no CPU.
    cpus = -1 if any(each.gpus is None for each in bars) else capacity.cpus
    return capacity._replace(gpus=gpus, cpus=cpus)


def ahead_of(demand: Demand, spot: Spot, now: float) -> list[Booking]:
    """Others' bookings of the spot that have yet to start."""
    return [
        booking
        for booking in spot.node.bookings
        if booking.start > now and not booking.is_for(demand) and booking.covers(_indices(spot))
    ]


def last_chance(demand: Demand, spots: Iterable[Spot], now: float) -> float:
    """After which a job could no longer start there, and be gone in time."""
    starts = (
        last_start(booking, spot.node, demand)
        for spot in spots
        for booking in ahead_of(demand, spot, now)
    )
    return min(starts, default=inf)


def own_room(demand: Demand, node: Node, capacity: Capacity, now: float) -> Capacity | None:
    """The part of `capacity` that is booked for the job now, if it needs no more."""
    if not (own := _own(demand, node, now)):
        return None
    if not demand.gpus and not any(each.gpus is None for each in own):
        return None
    capacity = _only(capacity, _positions(capacity, own))
    return None if shortage(demand, node.name, capacity) else capacity


def is_own(demand: Demand, spot: Spot, now: float) -> bool:
    """Whether all of the spot is booked for the job now."""
    own = _own(demand, spot.node, now)
    parts = [[index] for index in _indices(spot)] or [[]]
    return all(any(each.covers(part) for each in own) for part in parts)


def choose_own_first(
    packer: Packer, demand: Demand, fitting: list[tuple[Node, Capacity]], now: float
) -> list[Spot]:
    """As `choose`, but first where others could not run: in the job's own bookings."""
    tiers: dict[int, list[tuple[Node, Capacity]]] = {}
    for node, capacity in fitting:
        count, favoured = _favour_own(demand, node, capacity, now)
        tiers.setdefault(count, []).append((node, favoured))
    spots: list[Spot] = []
    for count in sorted(tiers, reverse=True):
        if missing := demand.nodes - len(spots):
            spots += choose(packer, demand._replace(nodes=missing), tiers[count])
    return spots


def _favour_own(demand: Demand, node: Node, capacity: Capacity, now: float) -> tuple[int, Capacity]:
    """How much of its own the job would take there, and a capacity that leaves it no choice."""
    own = _own(demand, node, now, until=node.gone_by(now, demand.time_limit, demand.grace))
    if not (own and demand.gpus):
        return int(any(each.gpus is None for each in own)), capacity
    fitting, booked = fitting_gpus(demand, node.name, capacity), _positions(capacity, own)
    if not (first := [at for at in fitting if at in booked]):
        return 0, capacity
    like = capacity.gpus[first[0]]
    others = sorted(
        (at for at in fitting if at not in booked),
        key=lambda at: (
            capacity.gpus[at].model != like.model,
            capacity.gpus[at].island != like.island,
        ),
    )
    missing = max(0, demand.gpus - len(first))
    return demand.gpus - missing, _only(capacity, first + others[:missing])


def _own(demand: Demand, node: Node, now: float, until: float | None = None) -> list[Booking]:
    return [
        booking
        for booking in node.bookings
        if booking.is_for(demand) and booking.start <= (until or now) and booking.end > now
    ]


def _indices(spot: Spot) -> list[int]:
    return [spot.node.report.gpus[position].index for position in spot.gpus]


def _positions(capacity: Capacity, bookings: Sequence[Booking]) -> list[int]:
    return [
        position
        for position, gpu in enumerate(capacity.gpus)
        if any(each.covers([gpu.gpu_index]) for each in bookings)
    ]


def _only(capacity: Capacity, positions: Sequence[int]) -> Capacity:
    gpus = (
        gpu if at in positions else gpu._replace(free=0) for at, gpu in enumerate(capacity.gpus)
    )
    return capacity._replace(gpus=tuple(gpus))
