"""The broker's core with faultless nodes, and books of its own on what they were told to run."""

import sqlite3
from dataclasses import dataclass, field
from pathlib import Path

from taskq_broker.core import adopting
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests import administering, commands
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.scheduling import schedule
from taskq_broker.core.steps import step
from taskq_broker.ledger.migrations import migrate
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.host.config import BrokerConfig, Config
from taskq_protocol.messages import requests
from taskq_protocol.messages.administration import Drain
from taskq_protocol.messages.attempts import (
    Ended,
    Go,
    Launch,
    LogExtent,
    Outcome,
    Ready,
    Started,
    Stop,
    Sync,
)
from taskq_protocol.messages.nodes import GpuInfo, NodeReport
from taskq_protocol.messages.specs import JobSpec

GIB = 1 << 30
GRACE = 10
SIZES = {"T4": 16384, "A100": 40960}


@dataclass
class Box:
    """A node."""

    name: str
    models: list[str]
    cpus: int
    memory: int = 8 * GIB
    licences: int = 2
    foreign: set[int] = field(default_factory=set)
    drained: bool = False

    def report(self):
        gpus = [
            GpuInfo(
                index=index,
                uuid=str(index),
                model=model,
                memory_total_mib=SIZES[model],
                state="foreign" if index in self.foreign else "free",
            )
            for index, model in enumerate(self.models)
        ]
        resources = {"licence": self.licences}
        return NodeReport(
            cpus=self.cpus,
            memory=self.memory,
            gpus=gpus,
            resources=resources,
            kill_grace=GRACE,
            features=("service", "batch"),
        )


@dataclass
class Run:
    """An attempt, on all its nodes."""

    key: str
    started_at: float
    gone_by: float
    allocations: dict = field(default_factory=dict)  # by node
    stopping: bool = False


class Bench:
    """Each method is one event, followed by a pass. Jobs are known by number, and tasks by id."""

    def __init__(self, quota=None):
        db = sqlite3.connect(":memory:", isolation_level=None)
        migrate(db)
        self.ledger, self.now, self.quota = Ledger(db, Path("ledger")), 1000.0, quota
        config, now = Config(BrokerConfig(max_gpus_per_user=quota)), Instant(self.now, self.now)
        self.cluster = Cluster(self.ledger, config, now, epoch="e", is_privileged=lambda _: False)
        self.boxes, self.specs, self.users, self.runs = {}, {}, {}, {}

    @property
    def waiting(self):
        jobs = (submission.jobs[None] for submission in self.cluster.submissions.values())
        return [job.number for job in jobs if job.waiting and not job.held]

    def info(self, number):
        submission = step(self.cluster.pace, adopting.load(self.cluster, number))
        return JobViews(self.cluster).job(submission, submission.jobs[None])

    def add_node(self, models, cpus=8):
        box = Box(f"node{len(self.boxes)}", models, cpus)
        self.boxes[box.name] = box
        node_lifecycle.on_sync(self.cluster, box.name, Sync("boot", box.report(), []))
        self.settle()
        return box

    def submit(
        self, user="ann", *, array=None, dependencies=(), begin=None, wait_for_node=True, **options
    ):
        spec = JobSpec(command=("work",), cwd="/", **{"name": "job"} | options)
        request = requests.Submit(
            spec=spec,
            environment={},
            array=array,
            dependencies=list(dependencies),
            begin=begin,
            wait_for_node=wait_for_node,
        )
        number = int(on_submit(self.cluster, Caller(user), request).id)
        self.specs[number], self.users[number] = spec, user
        self.settle()
        return number

    def end(self, number, exit_code=0, duration=0):
        run = self.runs.pop(number)
        outcome = Outcome("exit" if exit_code else None, exit_code=exit_code)
        outcome = Outcome("stopped") if run.stopping else outcome
        for name in run.allocations:
            self._hear(name, Ended(key=run.key, outcome=outcome, duration=duration))
        self.settle()

    def cancel(self, number):
        commands.on_cancel(self.cluster, self._owner(number), requests.Cancel(ids=[str(number)]))
        self.settle()

    def hold(self, number):
        commands.on_hold(self.cluster, self._owner(number), requests.Hold(ids=[str(number)]))
        self.settle()

    def promote(self, number, *, by_administrator=False):
        caller = Caller("root", admin=True) if by_administrator else self._owner(number)
        request = requests.SetPriority(ids=[str(number)], priority=1, force=by_administrator)
        commands.on_set_priority(self.cluster, caller, request)
        self.settle()

    def toggle_outsider(self, box, index):
        box.foreign ^= {index}
        node_lifecycle.on_report(self.cluster, self.cluster.nodes[box.name], box.report())
        self.settle()

    def toggle_drain(self, box):
        box.drained = not box.drained
        administering.on_drain(self.cluster, "root", Drain(node=box.name, drained=box.drained))
        self.settle()

    def wait(self, seconds):
        """Stops early at the end of the first job whose time is up."""
        due = min(self.runs, key=lambda number: self.runs[number].gone_by, default=None)
        self.now = min(self.now + seconds, self.runs[due].gone_by if due else float("inf"))
        self.cluster.now = Instant(self.now, self.now)
        if due and self.runs[due].gone_by == self.now:
            self.end(due)

    def settle(self):
        cluster = self.cluster
        while True:
            schedule(cluster)
            self.ledger.commit(cluster.changes)
            cluster.committed()
            orders = [(name, order) for name, each in cluster.orders.items() for order in each]
            cluster.orders.clear()
            if not orders:
                return
            for name, order in orders:
                self._obey(name, order)

    def _obey(self, name, order):
        started = Started(order.key, LogExtent("log"))
        match order:
            case Launch():
                gone_by = self.now + (order.time_limit or float("inf")) + GRACE
                id = int(order.job) if order.job.isdigit() else order.job
                run = self.runs.setdefault(id, Run(order.key, self.now, gone_by))
                run.allocations[name] = order.allocation
                self._hear(name, started if order.rank is None else Ready(order.key))
            case Go():
                self._hear(name, started)
            case Stop():
                for run in (run for run in self.runs.values() if run.key == order.key):
                    run.stopping, run.gone_by = True, min(run.gone_by, self.now + GRACE)

    def _hear(self, name, news):
        node_lifecycle.on_progress(self.cluster, self.cluster.nodes[name], news)

    def _owner(self, number):
        return Caller(self.users[number])
