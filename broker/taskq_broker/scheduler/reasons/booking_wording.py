"""Which booking keeps a job waiting. Times are durations, since readers' time zones differ."""

from collections.abc import Sequence

from taskq_broker.model.bookings import Booking
from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room import booked
from taskq_broker.scheduler.room.capacity import Capacity
from taskq_broker.scheduler.room.filtering import fitting_gpus, shortage
from taskq_broker.scheduler.room.fleet import Fleet
from taskq_protocol.values.units import format_duration


def describe(booking: Booking, now: float) -> str:
    verb = "are" if booking.gpus and len(booking.gpus) > 1 else "is"
    text = f"{booking.room} {verb} booked for {booking.holder} (booking {booking.id})"
    if booking.start <= now:
        return f"{text} for another {_span(booking.end - now)}"
    return f"{text} in {_span(booking.start - now)}, for {_span(booking.end - booking.start)}"


def kept_out(fleet: Fleet, demand: Demand, nodes: Sequence[Node], now: float) -> str | None:
    """If the job could start on these nodes but for bookings, or could not even on idle ones."""
    for capacity_of in (fleet.free_capacity, fleet.total_capacity):
        able = [node for node in nodes if not shortage(demand, node.name, capacity_of(node))]
        barred = [node for node in able if _is_barred(demand, node, capacity_of(node), now)]
        if len(able) - len(barred) < demand.nodes <= len(able):
            found = ((_in_the_way(demand, node, capacity_of(node), now), node) for node in barred)
            return _explain(demand, *min(found, key=lambda each: each[0].end), now)
    return None


def not_shut(fleet: Fleet, demand: Demand, nodes: list[Node], now: float) -> list[Node]:
    """Those where the end of other jobs would let it start, if there are enough."""
    able = [it for it in nodes if not _is_barred(demand, it, fleet.total_capacity(it), now)]
    return able if len(able) >= demand.nodes else nodes


def obstacle(demand: Demand, node: Node, gpu_index: int, now: float) -> str | None:
    """It reads on from "GPU 0 is "."""
    bars = (each for each in booked.barring(demand, node, now) if each.covers([gpu_index]))
    return next((f"booked for {each.holder} by booking {each.id}" for each in bars), None)


def _is_barred(demand: Demand, node: Node, capacity: Capacity, now: float) -> bool:
    return bool(shortage(demand, node.name, booked.unbooked(demand, node, capacity, now)))


def _in_the_way(demand: Demand, node: Node, capacity: Capacity, now: float) -> Booking:
    wanted = fitting_gpus(demand, node.name, capacity) if demand.gpus else []
    indices = [capacity.gpus[position].gpu_index for position in wanted]
    return next(each for each in booked.barring(demand, node, now) if each.covers(indices))


def _explain(demand: Demand, booking: Booking, node: Node, now: float) -> str:
    text = describe(booking, now)
    if demand.preemptible:
        if booking.lends_from < booking.end:
            text += f"; preemptible jobs may use what is idle in {_span(booking.lends_from - now)}"
    elif (left := booked.last_stop(booking, node, demand.grace, preemptible=False) - now) >= 1:
        text += f"; with a --time under {_span(left)} it would be gone in time"
    return text


def _span(seconds: float) -> str:
    return format_duration(max(1.0, seconds))
