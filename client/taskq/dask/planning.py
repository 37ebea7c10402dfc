"""Which kinds of worker to start, and which workers can go. These are pure functions."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from taskq.dask.kinds import Kind, Resources

# As in Dask: workers go only if the rest have twice the memory that the results take.
_MEMORY_RATIO = 2


@dataclass(frozen=True)
class Worker:
    name: str
    kind: Kind
    connected: bool = False
    busy: bool = False
    holds_results: bool = False
    result_bytes: int = 0
    memory_limit: float = 0


@dataclass
class Plan:
    start: list[Kind] = field(default_factory=list)
    spare: list[Worker] = field(default_factory=list)
    unserved: list[Resources] = field(default_factory=list)  # no worker suits, even after `start`


def plan(
    kinds: Collection[Kind],
    workers: Sequence[Worker],
    missing: Sequence[tuple[Resources, int]],
    *,
    minimum: int,
    maximum: float,
) -> Plan:
    """`missing` says for each set of needs how many more such tasks should run at once."""
    result = Plan(spare=[worker for worker in workers if not worker.busy])
    result.spare.sort(key=lambda worker: (worker.kind.cost, not worker.connected))
    counts = Counter(worker.kind for worker in workers)

    def provide(needs: Resources) -> Kind | None:
        """Puts a spare worker to use, or else starts one."""
        cheapest = _cheapest(kinds, needs)
        for worker in result.spare:
            if worker.kind in cheapest:
                result.spare.remove(worker)
                return worker.kind
        for kind in cheapest:
            if counts[kind] < kind.max_jobs and counts.total() < maximum:
                counts[kind] += 1
                result.start.append(kind)
                return kind
        return None

    def is_served(needs: Resources) -> bool:
        return any(kind.suits(needs) for kind in counts)

    # One worker a turn, so that `maximum` is shared. First come those that the fewest kinds suit.
    turns = [(needs, slots) for needs, slots in missing if slots > 0]
    turns.sort(key=lambda turn: (is_served(turn[0]), sum(kind.suits(turn[0]) for kind in kinds)))
    for needs, slots in turns:
        if kind := provide(needs):
            if (left := slots - kind.slots(needs)) > 0:
                turns.append((needs, left))
        elif not is_served(needs):
            result.unserved.append(needs)
        elif not any(kind.suits(needs) for kind in _in_use(counts, result.spare)):
            result.spare.remove(next(each for each in result.spare if each.kind.suits(needs)))

    for kind in sorted(kinds, key=lambda kind: kind.cost):
        while counts[kind] < kind.max_jobs and counts.total() < min(minimum, maximum):
            counts[kind] += 1
            result.start.append(kind)
    if not result.unserved:
        del result.spare[: max(0, minimum - counts.total() + len(result.spare))]
    return result


def _cheapest(kinds: Collection[Kind], needs: Resources) -> list[Kind]:
    suitable = [kind for kind in kinds if kind.max_jobs and kind.suits(needs)]
    return [kind for kind in suitable if kind.cost == min(each.cost for each in suitable)]


def _in_use(counts: Counter[Kind], spare: list[Worker]) -> Counter[Kind]:
    return counts - Counter(worker.kind for worker in spare)


def dispensable(idle: Collection[Worker], workers: Sequence[Worker]) -> list[Worker]:
    """Those of `idle` that can go while the rest keep all the results. The dearest go first."""
    staying = [worker for worker in workers if worker.connected]
    needed = _MEMORY_RATIO * sum(worker.result_bytes for worker in workers)
    going = []
    for worker in sorted(idle, key=lambda each: (each.kind.cost, -each.result_bytes), reverse=True):
        rest = [other for other in staying if other is not worker]
        room = rest and sum(other.memory_limit for other in rest) >= needed
        if room or not worker.holds_results:
            going.append(worker)
            staying = rest
    return going
