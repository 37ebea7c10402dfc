"""Running a pool's jobs through the broker's own core and scheduler, in virtual time.

This stands in for the clock, the users and the agents. Only the agents know how long a job runs.
"""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path

from benchmarks.traces import Job, Pool, Starts
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.scheduling import schedule
from taskq_broker.ledger.migrations import migrate
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_protocol.host.config import Config
from taskq_protocol.messages.attempts import (
    Ended,
    Forget,
    Go,
    Launch,
    Order,
    Outcome,
    Progress,
    Ready,
    Started,
    Sync,
)
from taskq_protocol.messages.nodes import GpuInfo, NodeReport
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.values.units import counted

ORIGIN = 1_600_000_000.0  # the wall time of a trace's second 0
_CPUS_A_GPU = 8  # a job asks for one, so they never run short


class BrokenPromiseError(Exception):
    """The broker has done what it never may."""


class Replay:
    def __init__(self, pool: Pool, ledger: Ledger) -> None:
        self.starts: Starts = {}
        self.jobs: dict[int, Job] = {}  # by the broker's number
        self.just_arrived: list[int] = []  # numbers, of the latest moment
        self.just_started: list[int] = []
        self.cluster = Cluster(
            ledger, Config(), Instant(ORIGIN, 0), epoch="e", is_privileged=lambda _: False
        )
        self._pool, self._ledger = pool, ledger
        self._attempts: dict[str, int] = {}  # the number for each key, from launch to end
        self._placements: dict[Job, dict[str, tuple[str, ...]]] = {}  # its GPUs on each node
        self._busy: set[str] = set()
        self._ends: list[tuple[float, int, str]] = []  # a heap of wall times, each with its key
        self._stops = [inf]  # a heap of wall times
        for number in range(pool.nodes):
            self._add_node(f"node{number:05}")

    @property
    def now(self) -> float:
        """In the trace's seconds."""
        return self.cluster.now.wall - ORIGIN

    def stop_at(self, wall: float) -> None:
        """Makes a moment of a time to come. That changes nothing that the scheduler does."""
        heapq.heappush(self._stops, wall)

    def moments(self, jobs: Iterable[Job]) -> Iterator[float]:
        """Yields each time at which something has happened, until every job has ended.

        The jobs come in the order of arrival, and may be endless.
        """
        arrivals = iter(jobs)
        coming = next(arrivals, None)
        while coming or self._ends:
            wall = min(
                ORIGIN + coming.submitted if coming else inf,
                self._ends[0][0] if self._ends else inf,
                self.cluster.scheduler.review_at,
                self._stops[0],
            )
            self.cluster.now = Instant(wall, wall - ORIGIN)
            self.just_arrived, self.just_started = [], []
            while self._stops[0] <= wall:
                heapq.heappop(self._stops)
            while self._ends and self._ends[0][0] <= wall:
                self._end(heapq.heappop(self._ends)[-1])
            while coming and ORIGIN + coming.submitted <= wall:
                self._submit(coming)
                coming = next(arrivals, None)
            self._settle()
            yield self.now
        if left := len(self.jobs) - len(self.starts):
            raise BrokenPromiseError(f"{counted(left, 'job')} never ran in pool {self._pool.name}")

    def _add_node(self, name: str) -> None:
        gpus = [
            GpuInfo(index=n, uuid=f"{name}:{n}", model="V100", state="free", memory_total_mib=32768)
            for n in range(self._pool.gpus_per_node)
        ]
        report = NodeReport(cpus=_CPUS_A_GPU * len(gpus), memory=1 << 40, gpus=gpus)
        node_lifecycle.on_sync(self.cluster, name, Sync("boot", report, []))

    def _submit(self, job: Job) -> None:
        nodes, gpus = self._pool.shape(job)
        spec = JobSpec(
            command=("true",),
            name=job.name or "job",
            cwd="/",
            gpus=gpus,
            nodes=nodes if nodes > 1 else None,
        )
        submitted = on_submit(self.cluster, Caller(job.user), Submit(spec=spec, environment={}))
        self.jobs[int(submitted.id)] = job
        self.just_arrived.append(int(submitted.id))

    def _settle(self) -> None:
        """The broker's rounds, until the agents have nothing more to say."""
        cluster = self.cluster
        while True:
            schedule(cluster)
            self._ledger.commit(cluster.changes)
            cluster.committed()
            orders = [(node, order) for node, each in cluster.orders.items() for order in each]
            cluster.orders.clear()
            for node, order in orders:
                self._obey(node, order)
            if all(isinstance(order, Forget) for _, order in orders):
                return

    def _obey(self, node: str, order: Order) -> None:
        match order:
            case Launch(key=key, rank=rank):
                self._take_gpus(node, order)
                if rank is None:
                    self._start(node, key)
                else:
                    self._tell(node, Ready(key))
            case Go(key=key):
                self._start(node, key)
            case Forget():
                pass
            case _:
                raise BrokenPromiseError(f"no job gave cause for {order}")

    def _take_gpus(self, node: str, launch: Launch) -> None:
        job, gpus = self.jobs[int(launch.job)], launch.allocation.gpus
        if job in self.starts:
            raise BrokenPromiseError(f"{job} was started twice")
        if twice := self._busy.intersection(gpus):
            raise BrokenPromiseError(f"GPU {min(twice)} was given twice")
        self._busy.update(gpus)
        self._attempts[launch.key] = int(launch.job)
        self._placements.setdefault(job, {})[node] = gpus

    def _start(self, node: str, key: str) -> None:
        number = self._attempts[key]
        if (job := self.jobs[number]) not in self.starts:
            nodes, gpus = self._pool.shape(job)
            if [len(set(each)) for each in self._placements[job].values()] != [gpus] * nodes:
                raise BrokenPromiseError(f"{job} was given {self._placements[job]}")
            self.starts[job] = max(self.now, job.submitted)  # the wall clock rounds
            self.just_started.append(number)
            end = self.cluster.now.wall + job.duration
            heapq.heappush(self._ends, (end, len(self.starts), key))
        self._tell(node, Started(key, None))

    def _end(self, key: str) -> None:
        job = self.jobs[self._attempts.pop(key)]
        for node, gpus in self._placements.pop(job).items():
            self._busy.difference_update(gpus)
            self._tell(node, Ended(key=key, outcome=Outcome(exit_code=0), duration=job.duration))

    def _tell(self, node: str, news: Progress) -> None:
        node_lifecycle.on_progress(self.cluster, self.cluster.nodes[node], news)


@contextmanager
def replaying(pool: Pool) -> Iterator[Replay]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        migrate(db)
        yield Replay(pool, Ledger(db, Path("ledger")))


def taskq(pool: Pool, jobs: Iterable[Job]) -> Starts:
    with replaying(pool) as replay:
        for _ in replay.moments(jobs):
            pass
        return replay.starts
