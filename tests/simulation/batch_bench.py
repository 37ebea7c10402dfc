"""A bench for batch jobs, on which each rank ends by itself and the broker can be restarted."""

from msgspec.structs import replace

from taskq.submit.dependencies import parse_dependency
from taskq_broker.core import adopting
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_broker.server.queries import JobReader
from taskq_protocol.messages.attempts import Ended, Held, Launch, Outcome, Started, Sync
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from tests.simulation.bench import Bench

ANN = Caller("ann")
SUCCESS, STOPPED = Outcome(exit_code=0), Outcome("stopped", "it was stopped", signal=15)
EXIT_3 = Outcome("exit", "exited with code 3", exit_code=3)


class BatchBench(Bench):
    def __init__(self, nodes=2):
        super().__init__()
        self.orders, self._starts = [], 0  # each order with its node
        for _ in range(nodes):
            self.add_node([])

    def sbatch(self, *, user="ann", tasks=None, dependency=(), **given):
        options = {name: given.pop(name) for name in [*given] if name in JobSpec.__struct_fields__}
        batch = Batch(tasks=(1,) * options.get("nodes", 1))
        request = Submit(
            spec=JobSpec(command=("work",), cwd="/", **{"name": "job", "batch": batch} | options),
            environment={},
            array=ArraySpec(tasks) if tasks else None,
            dependencies=parse_dependency(dependency),
            **given,
        )
        number = int(on_submit(self.cluster, Caller(user), request).id)
        self.users[number] = user
        self.settle()
        return number

    def ask(self, rule, request, caller=ANN):
        result = rule(self.cluster, caller, request)
        self.settle()
        return result

    def show(self, id, viewer=ANN):
        reader = JobReader(self.cluster, self.ledger, viewer)
        return reader.show(reader.named_by(str(id)))

    def events(self):
        return [each.event for each in self.ledger.events(0, 1000)]

    def sent(self, kind):
        return [(node, order) for node, order in self.orders if isinstance(order, kind)]

    def launches(self, id):
        """Of its latest attempt, by node."""
        own = [(node, each) for node, each in self.sent(Launch) if each.job == str(id)]
        return {node: each for node, each in own if each.key == own[-1][1].key}

    def end_rank(self, id, rank, outcome, age=0):
        node, launch = [*self.launches(id).items()][rank]
        run = self.runs[known_as := int(id) if str(id).isdigit() else id]
        del run.allocations[node]
        if not run.allocations:
            del self.runs[known_as]
        self._hear(node, Ended(key=launch.key, outcome=outcome, duration=1, age=age))
        self.settle()

    def pass_time(self, seconds):
        self.now += seconds
        self.cluster.now = Instant(self.now, self.now)
        self.settle()

    def restart(self):
        self._starts += 1
        config, now, epoch = self.cluster.settings, self.cluster.now, f"e{self._starts}"
        self.cluster = Cluster(self.ledger, config, now, epoch=epoch, is_privileged=lambda _: False)
        adopting.resume(self.cluster)
        for name in self.boxes:
            self.connect(name)
        self.settle()

    def connect(self, name, **reported):
        runs = [run for run in self.runs.values() if name in run.allocations]
        held = [Held(run.key, run.allocations[name], Started(run.key, None)) for run in runs]
        report = replace(self.boxes[name].report(), **reported)
        node_lifecycle.on_sync(self.cluster, name, Sync("boot", report, held))

    def disconnect(self, name):
        node_lifecycle.on_disconnected(self.cluster, self.cluster.nodes[name], "it is cut off")

    def _obey(self, name, order):
        self.orders.append((name, order))
        super()._obey(name, order)
