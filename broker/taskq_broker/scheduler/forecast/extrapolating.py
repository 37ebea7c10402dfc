"""Beyond the horizon of a play, the queue is taken to drain at an even pace."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate
from math import ceil

from taskq_broker.model.demand import Demand
from taskq_broker.scheduler.allowances import is_ruled_out
from taskq_broker.scheduler.forecast.machines import Needs
from taskq_broker.scheduler.forecast.play import Play
from taskq_broker.scheduler.queue.ordering import QueueEntry
from taskq_broker.scheduler.state import Scheduler

_BATCHES_A_QUEUE = 8


class _Totals:
    """Amounts of work in some order, and the sum of those before each."""

    def __init__(self, amounts: list[float]) -> None:
        self.amounts, self.before = amounts, [0.0, *accumulate(amounts)]


class _Supply:
    """The GPUs, or the CPUs, which join in the work as the jobs that hold them end."""

    def __init__(self, now: float, total: float, held: list[tuple[float, float]]) -> None:
        busy = sum(amount for _, amount in held)
        total = max(total, busy, 1)
        self._times, self._rates, self._done = [now], [1 - busy / total], [0.0]
        for end, amount in sorted(held):
            self._done.append(self._done[-1] + self._rates[-1] * max(0, end - self._times[-1]))
            self._times.append(max(end, now))
            self._rates.append(self._rates[-1] + amount / total)

    def time_after(self, work: float) -> float:
        last = bisect_right(self._done, work) - 1
        return self._times[last] + (work - self._done[last]) / (self._rates[last] or 1)


class Extrapolation:
    """Work is in seconds of all the machines that could do it, and users share those equally.

    Jobs with GPUs and jobs without are taken not to be in each other's way.
    """

    def __init__(self, scheduler: Scheduler, play: Play) -> None:
        self._scheduler, self._play = scheduler, play
        self._widths: dict[Demand, int] = {}
        self._batches: dict[Demand, tuple[int, float]] = {}  # their size, and the work of a job
        work: defaultdict[tuple[bool, str], list[tuple[QueueEntry, float]]] = defaultdict(list)
        for demand, queue in scheduler.backlog.queues.items():
            first = play.taken[demand]
            if first < len(queue) and (width := self.width(demand)):
                size = ceil((len(queue) - first) / _BATCHES_A_QUEUE)
                each = scheduler.run_time(queue[(first + len(queue)) // 2]).expected / width
                self._batches[demand] = size, each
                for start in range(first, len(queue), size):
                    end = min(start + size, len(queue))
                    work[bool(demand.gpus), demand.user].append(
                        (queue[end - 1], (end - start) * each)
                    )
        self._lasts = {key: sorted(entry for entry, _ in each) for key, each in work.items()}
        self._own = {key: _Totals([it for _, it in sorted(each)]) for key, each in work.items()}
        self._everyones = {
            gpus: _Totals(sorted(it.before[-1] for key, it in self._own.items() if key[0] == gpus))
            for gpus in (False, True)
        }
        running, sizes = list(play.still_running()), [it.capacity for it in play.machines.values()]
        all_gpus = sum(gpu.free > 0 for size in sizes for gpu in size.gpus)
        self._gpus = _Supply(play.now, all_gpus, [(end, gpus) for end, gpus, _ in running])
        all_cpus = sum(size.cpus for size in sizes)
        self._cpus = _Supply(play.now, all_cpus, [(end, cpus) for end, _, cpus in running])

    def width(self, demand: Demand) -> int:
        """How many such jobs the machines could run at once."""
        shape = demand._replace(name=None, time_limit=None, grace=None)
        if shape not in self._widths:
            self._widths[shape] = Needs(self._play.machines, demand).width
        return 0 if is_ruled_out(self._scheduler, demand) else self._widths[shape]

    def width_allowed(self, demand: Demand) -> int:
        quotas, gpus = (
            self._scheduler.policy.quotas(demand),
            self._scheduler.fleet.most_gpus(demand),
        )
        if not (quotas and gpus):
            return self.width(demand)
        return min(self.width(demand), max(1, int(min(it.most for it in quotas) / gpus)))

    def turn_of(self, entry: QueueEntry, demand: Demand, place: int = 0) -> float:
        """When the queue reaches a job, before which `place` of its demand are yet to start."""
        key, ahead = (bool(demand.gpus), demand.user), 0.0
        if key in self._own:
            ahead = self._own[key].before[bisect_left(self._lasts[key], entry)]
        size, each = self._batches.get(demand, (1, 0.0))
        ahead += place % size * each
        users = self._everyones[bool(demand.gpus)]
        done = bisect_left(users.amounts, ahead)
        shared = users.before[done] + ahead * max(1, len(users.amounts) - done)
        alone = place * each * self.width(demand) / self.width_allowed(demand)
        supply = self._gpus if demand.gpus else self._cpus
        spending = self._play.spending
        earliest = spending.renewal if spending.holds(demand) else self._play.now
        return max(supply.time_after(shared), earliest + alone)
