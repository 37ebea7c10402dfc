"""What a Dask scheduler's tasks ask for that its workers cannot give them now."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from distributed.scheduler import Scheduler, TaskState, WorkerState

from taskq.dask.kinds import Resources

# Of tasks whose length is not yet known, so many are taken for long ones.
_BENEFIT_OF_THE_DOUBT = 8
_SAMPLE = 1000


@dataclass
class Demand:
    """The tasks that are ready to run and need the same resources."""

    needs: Resources
    running: int = 0
    waiting: float = 0
    unmeasured: float = 0
    seconds: float = 0

    def missing_slots(self, target_seconds: float) -> int:
        """How many more should run at once, for all to be done in about that time."""
        wanted = max(self.seconds / target_seconds, min(self.unmeasured, _BENEFIT_OF_THE_DOUBT), 1)
        return max(0, math.ceil(min(self.waiting, wanted - self.running)))


def measure(scheduler: Scheduler) -> list[Demand]:
    demands: dict[frozenset[tuple[str, float]], Demand] = {}

    def count(task: TaskState, *, running: bool, weight: float = 1) -> None:
        pinned = task.worker_restrictions or task.host_restrictions
        if pinned and not task.loose_restrictions:  # a new worker would not help it
            return
        needs = task.resource_restrictions or {}
        demand = demands.setdefault(frozenset(needs.items()), Demand(needs))
        demand.running += running
        demand.waiting += 0 if running else weight
        demand.unmeasured += weight * (task.prefix.duration_average < 0)
        demand.seconds += weight * max(task.prefix.duration_average, task.prefix.max_exec_time, 0)

    for task in scheduler.unrunnable:
        count(task, running=False)
    # These can be millions, and none of them needs resources.
    for task in islice(scheduler.queued, _SAMPLE):
        count(task, running=False, weight=max(1, len(scheduler.queued) / _SAMPLE))
    for worker in scheduler.workers.values():
        for task, running in _assigned(worker):
            count(task, running=running)
    return list(demands.values())


def _assigned(worker: WorkerState) -> Iterable[tuple[TaskState, bool]]:
    """A worker's tasks, and whether there is room for each. Dask hands it more than fit."""
    threads = worker.nthreads
    used: Counter[str] = Counter()
    tasks = worker.processing - worker.long_running
    for task in sorted(tasks, key=lambda task: task not in worker.executing):
        needs = task.resource_restrictions or {}
        fits = threads > 0 and all(
            used[name] + amount <= worker.resources.get(name, 0) for name, amount in needs.items()
        )
        if fits:
            threads -= 1
            used.update(needs)
        yield task, fits
