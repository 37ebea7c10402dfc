"""Making room for an ordinary job by ending preemptible ones."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from taskq_broker.model.demand import Demand
from taskq_broker.model.nodes import Node
from taskq_broker.scheduler.room.capacity import Capacity, Projection
from taskq_broker.scheduler.room.clearing import Clearing, besides, clear, staying
from taskq_broker.scheduler.room.filtering import fitting_gpus, objection, shortage
from taskq_protocol.messages.attempts import Allocation


def find_victims(
    demand: Demand,
    nodes: Iterable[Node],
    promised: Mapping[str, Sequence[Allocation]],
    allowed: Callable[[Node, Capacity], Capacity],
    begun: Collection[str],
) -> list[Clearing] | None:
    """The clearings that throw away the least work, one for each node that the job needs.

    It keeps to the nodes where it has `begun`, or it would take room that is cleared for another.
    """
    options = []
    for node in nodes:
        projection = Projection(node, (), promised.get(node.name, ()), settled=True)
        victims = besides(node.preemptible, staying(demand, node))
        capacity = allowed(node, projection._replace(without=victims).free_capacity())
        if objection(demand, node) or shortage(demand, node.name, capacity):
            continue
        movable = sorted(victims, key=lambda key: _reluctance(node, key))
        clearing = clear(demand, projection, movable, fitting_gpus(demand, node.name, capacity))
        costs = [_reluctance(node, key) for key in clearing.leaving]
        stopped = sum(running for running, _ in costs)
        harm = stopped, node.name not in begun, max(costs, default=(False, 0.0))
        options.append((harm, demand.preference(node.name), node.name, clearing))
    if len(options) < demand.nodes:
        return None
    return [clearing for *_, clearing in sorted(options)[: demand.nodes]]


def _reluctance(node: Node, key: str) -> tuple[bool, float]:
    """Those that are on their way out already come first, and then the youngest."""
    _, job, attempt = node.tenants[key]
    assert job is not None
    assert attempt is not None
    return attempt is job.attempt and not job.stopping, -attempt.dispatched_at
