"""Measures how much of a cluster's GPU capacity the broker's scheduler fills with a trace.

The method is that of Weng et al., "Beware of Fragmentation"; see docs/packing.md.
"""

import argparse
import random
import sqlite3
import statistics
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks.csv_files import BadFileError, Row, number, read
from taskq_broker.core import stopping
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.scheduling import schedule
from taskq_broker.ledger.migrations import migrate
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_broker.model.jobs import Placement
from taskq_broker.scheduler.packing.shapes import WHOLE
from taskq_protocol.host.config import Config
from taskq_protocol.messages.attempts import Sync
from taskq_protocol.messages.nodes import GpuInfo, NodeReport
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values.units import MIB

FIRST_SEED = 42
OFFERED_PERCENT = 130
GPU_MIB = 32 * WHOLE  # so that every share is a whole number of MiB
MOST_GPUS = 1024


class OverAllocatedError(Exception):
    pass


@dataclass(frozen=True)
class Task:
    gpus: int
    share: int
    cpu_milli: int
    memory_mib: int
    models: frozenset[str] | None

    @property
    def gpu_milli(self) -> int:
        return self.gpus * self.share

    def spec(self) -> JobSpec:
        return JobSpec(
            command=("true",),
            name="task",
            cwd="/",
            gpus=self.gpus,
            gpu_fraction=self.share / WHOLE if 0 < self.share < WHOLE else None,
            gpu_models=tuple(sorted(self.models or ())),
            cpus=self.cpu_milli,
            mem=self.memory_mib * MIB or None,
        )


@dataclass(frozen=True)
class Node:
    """What is free on a node, kept in the trace's whole units as a check on the scheduler."""

    model: str
    gpus: tuple[int, ...]
    cpu_milli: int
    memory_mib: int

    def report(self) -> NodeReport:
        """taskq counts whole CPUs, so each of these stands for a thousandth of one."""
        gpus = [
            GpuInfo(index=n, uuid=str(n), model=self.model, state="free", memory_total_mib=GPU_MIB)
            for n in range(len(self.gpus))
        ]
        return NodeReport(cpus=self.cpu_milli, memory=self.memory_mib * MIB, gpus=gpus)

    def after(self, task: Task, indices: tuple[int, ...]) -> "Node":
        """This node with the task on those of its GPUs."""
        gpus = tuple(free - task.share * indices.count(n) for n, free in enumerate(self.gpus))
        cpu_milli, memory_mib = self.cpu_milli - task.cpu_milli, self.memory_mib - task.memory_mib
        if (
            sum(self.gpus) - sum(gpus) != task.gpu_milli
            or len(set(indices)) != task.gpus
            or min(cpu_milli, memory_mib, *gpus) < 0
            or (task.models is not None and self.model not in task.models)
        ):
            raise OverAllocatedError(f"{task} does not fit GPUs {indices} of {self}")
        return Node(self.model, gpus, cpu_milli, memory_mib)


def parse_node(row: Row) -> Node:
    gpus = (WHOLE,) * number(row, "gpu", MOST_GPUS)
    return Node(row.get("model", ""), gpus, number(row, "cpu_milli"), number(row, "memory_mib"))


def parse_task(row: Row) -> Task:
    gpus, share = number(row, "num_gpu", MOST_GPUS), 0
    if gpus:
        share = number(row, "gpu_milli", WHOLE) if "gpu_milli" in row else WHOLE
        if not share:
            raise ValueError(f"num_gpu is {gpus}, but gpu_milli is 0")
    models = frozenset(filter(None, map(str.strip, row.get("gpu_spec", "").split("|"))))
    return Task(gpus, share, number(row, "cpu_milli"), number(row, "memory_mib"), models or None)


def read_trace(nodes_path: Path, tasks_path: Path) -> tuple[list[Node], list[Task]]:
    nodes = read(nodes_path, ("cpu_milli", "memory_mib", "gpu"), parse_node)
    if not any(node.gpus for node in nodes):
        raise BadFileError(f"{nodes_path} has no node with a GPU")
    tasks = read(tasks_path, ("cpu_milli", "memory_mib", "num_gpu"), parse_task)
    if not any(task.gpus for task in tasks):
        raise BadFileError(f"{tasks_path} has no task that asks for a GPU")
    return nodes, tasks


def draw_offers(tasks: list[Task], capacity: int, seed: int) -> list[Task]:
    """The tasks shuffled, then copied or dropped at random until they ask for 130% of the GPUs."""
    chance = random.Random(seed)
    offers = chance.sample(tasks, len(tasks))
    spare = capacity * OFFERED_PERCENT // 100 - sum(task.gpu_milli for task in offers)
    if spare < 0:
        while spare < 0:
            spare += offers.pop(chance.randrange(len(offers))).gpu_milli
    else:
        while (copy := chance.choice(tasks)).gpu_milli <= spare:
            offers.append(copy)
            spare -= copy.gpu_milli
    return offers


def allocate(nodes: Iterable[Node], offers: Iterable[Task]) -> int:
    """Submits each task once, and returns the thousandths of GPUs that were allocated."""
    free = {f"node{number:05}": node for number, node in enumerate(nodes)}
    allocated = 0
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        migrate(db)
        ledger, now = Ledger(db, Path("ledger")), Instant(0, 0)
        cluster = Cluster(ledger, Config(), now, epoch="e", is_privileged=lambda _: False)
        for name, node in free.items():
            node_lifecycle.on_sync(cluster, name, Sync("boot", node.report(), []))
        for task in offers:
            if placement := offer(cluster, task):
                free[placement.node] = free[placement.node].after(task, placement.gpu_indices)
                allocated += task.gpu_milli
    return allocated


def offer(cluster: Cluster, task: Task) -> Placement | None:
    """A task that does not start at once is cancelled."""
    request = Submit(spec=task.spec(), environment={}, wait_for_node=True)
    job = cluster.submissions[int(on_submit(cluster, Caller("user"), request).id)].jobs[None]
    schedule(cluster)
    if job.attempt:
        return job.attempt.placements[0]
    stopping.cancel(cluster, job, "user", is_own=True)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=Path, metavar="NODES.csv")
    parser.add_argument("tasks", type=Path, metavar="TASKS.csv")
    parser.add_argument(
        "--seeds", type=int, default=10, metavar="N", help="how many, from 42 (default: 10)"
    )
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    try:
        nodes, tasks = read_trace(options.nodes, options.tasks)
    except BadFileError as error:
        sys.exit(f"error: {error}")

    capacity = sum(sum(node.gpus) for node in nodes)
    percents = []
    for seed in range(FIRST_SEED, FIRST_SEED + options.seeds):
        wall, cpu = time.perf_counter(), time.process_time()
        offers = draw_offers(tasks, capacity, seed)
        percents.append(100 * allocate(nodes, offers) / capacity)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(
            f"seed {seed}: {percents[-1]:.2f}% from {len(offers)} tasks "
            f"in {wall:.1f} s ({cpu:.1f} s of CPU)",
            flush=True,
        )
    print(f"allocated {statistics.mean(percents):.2f}%")


if __name__ == "__main__":
    main()
