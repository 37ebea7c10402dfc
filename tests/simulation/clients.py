"""Users who submit and change jobs at random, and repeat each call until it is answered."""

from collections import Counter

from msgspec.structs import replace

from taskq_protocol.messages import requests
from taskq_protocol.messages.administration import Drain
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.batch_requests import JobSignal, StopForRequeue
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.specs import SINGLETON, ArraySpec, Begin, Dependency, JobSpec
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from tests.simulation import bookings
from tests.simulation.head import ADMINISTRATOR
from tests.simulation.machine import INSTANT, LONG, SOUND
from tests.simulation.network import BROKER, Peer

_HOST = "clients"
_REPEAT_SECONDS = 1.5
_KINDS = ["afterok", "afterok", "afterany", "afternotok", "after", "afterstart"]
_OPTIONS = [
    {"gpus": 2},
    {"gpus": 1, "gpu_fraction": 0.5},
    {"gpus": 1, "gpu_mem": 6 << 30},
    {"gpus": 2, "gpu_mem": 12 << 30},
    {"nodes": 2},
    {"nodes": 2, "retries": 1},
    {"nodes": 3},
    {"preemptible": True},
    {"retries": 1},
    {"retries": 2},
    {"retries": 1, "retry_delay": 0},
    {"preemptible": True, "grace": 10**6},
    {"time_limit": 5},
    {"cpus": 3},
    {"mem": 5 << 30},
    {"resources": (("licence", 1),)},
    {"on": ("node0",)},
    {"priority": 1},
]

_replies = codec.Decoder(Reply)


class Clients:
    def __init__(self, world):
        self._world, self._random = world, world.random
        self._admin = Peer(world.network, _HOST, ADMINISTRATOR)
        self._users = [
            Peer(world.network, _HOST, world.head.admit(user=name)) for name in ("ann", "ben")
        ]
        self._options = self._random.sample(_OPTIONS, self._random.randint(4, len(_OPTIONS)))
        self._jobs = []  # (id, owner, the indices of an array)
        self._services = {owner: [] for owner in self._users}
        self._has_singletons = None  # until the first batch job
        self.unanswered = {}
        self.asked = Counter()  # (kind of request, job number)
        self.forced = set()  # the numbers of jobs that someone said were gone
        self.rerun = set()  # of those that were retried with all downstream

    def step(self):
        for _, data in self._world.network.arrivals(_HOST):
            self._on_reply(_replies.decode(data))
        for id, (peer, request, due) in self.unanswered.items():
            if self._world.now >= due:
                self.unanswered[id] = peer, request, self._world.now + _REPEAT_SECONDS
                self._world.network.carry(BROKER, peer, codec.encode(Call(id, request)))

    def submit(self, owner=None, *, service=None, needs=()):
        random, array = self._random, None
        options = {"gpus": random.choice([0, 1, 1]), "preemptible": random.random() < 0.15}
        for option in random.choices(self._options, k=random.randint(0, 3)):
            options |= option
        if "gpu_mem" in options:
            options.pop("gpu_fraction", None)
        if not service and random.random() < 0.25:
            array = ArraySpec(list(range(random.randint(2, 3))), limit=random.choice([None, 1, 2]))
        count = random.choice([0, 0, 0, 0, 1, 1, 2]) if self._jobs else 0
        request = requests.Submit(
            spec=JobSpec(
                command=("work",), name=self._world.token(), cwd="/", service=service, **options
            ),
            environment={},
            array=array,
            dependencies=[*(self._dependency(array) for _ in range(count)), *needs],
            hold=random.random() < 0.05,
        )
        self._call(owner or random.choice(self._users), request)

    def serving(self):
        """Services and their users, among other jobs."""
        random, owner = self._random, self._random.choice(self._users)
        recent = self._services[owner][-3:]
        count = min(len(recent), random.choice([0, 1, 1, 1, 2]))
        needs = [Dependency("needs", id) for id in random.sample(recent, count)]
        self.submit(owner, service=random.random() < (0.1 if needs else 0.7) or None, needs=needs)

    def batch_work(self):
        """Batch jobs, which are requeued and signalled from outside and by themselves."""
        random = self._random
        if not self._jobs or random.random() < 0.4:
            self._sbatch()
            return
        number, owner, tasks = random.choice(self._jobs[-4:])
        id = f"{number}_{random.choice(tasks)}" if tasks and random.random() < 0.7 else number
        parts = (part for each in self._world.machines for part in each.spool.values())
        origin = next((Origin(id, it.launch.key) for it in parts if it.launch.job == id), None)
        request = random.choice(
            [
                requests.Requeue(ids=[id], hold=random.random() < 0.2),
                requests.Requeue(ids=[id], origin=origin),
                StopForRequeue(origin or Origin(id, "over")),
                requests.SignalJobs(ids=[id], signal=JobSignal(signal=10)),
            ]
        )
        self.asked[type(request), int(number)] += 1
        self._call(owner, request)

    def _sbatch(self):
        random, token = self._random, self._world.token()
        if self._has_singletons is None:
            self._has_singletons = random.random() < 0.5
        array = ArraySpec([0, 1]) if random.random() < 0.25 else None
        nodes, count = random.choice([1, 2, 2]), random.choice([0, 0, 2, 3]) if self._jobs else 0
        dependencies = [replace(self._dependency(None), alternative=True) for _ in range(count)]
        is_singleton = self._has_singletons and random.random() < 0.5
        spec = JobSpec(
            command=("work",),
            name="fit" if self._has_singletons else token,
            cwd="/",
            nodes=nodes,
            retries=random.choice([0, 0, 1]),
            preemptible=random.random() < 0.1,
            batch=Batch(tasks=(1,) * nodes, partition=token),
        )
        dependencies += [SINGLETON] * is_singleton
        request = requests.Submit(spec=spec, environment={}, array=array, dependencies=dependencies)
        self._call(random.choice(self._users), request)

    def booking(self):
        """Bookings, among jobs with limits, services and the rest."""
        if self._random.random() < 0.2:
            self.serving()
            return
        request = bookings.request(self._world, ("ann", "ben"))
        is_job = isinstance(request, requests.Submit)
        self._call(self._random.choice(self._users) if is_job else self._admin, request)

    def cancel_unused(self, services):
        """No one else ends a service that has never had a user."""
        for job in services:
            if not (job.had_users or job.cancelled_by):
                self.asked[requests.Cancel, job.number] += 1
                self._call(self._admin, requests.Cancel(ids=[str(job.id)], force=True))

    def sweep(self):
        """So many short jobs that the broker sends some to a node ahead of time."""
        spec = JobSpec(command=INSTANT, name=self._world.token(), cwd="/", cpus=2)
        array = ArraySpec(list(range(40)))
        self._call(self._users[0], requests.Submit(spec=spec, environment={}, array=array))

    def gpu_sweep(self):
        """Tasks that fail only for a fault of their GPU."""
        spec = JobSpec(command=SOUND, name=self._world.token(), cwd="/", gpus=1, retries=1)
        array = ArraySpec(list(range(12)))
        self._call(self._users[1], requests.Submit(spec=spec, environment={}, array=array))

    def training(self):
        """A job that outlasts many a fault, and may be started again."""
        spec = JobSpec(command=LONG, name=self._world.token(), cwd="/", retries=1)
        self._call(self._users[1], requests.Submit(spec=spec, environment={}))

    def churn(self):
        """Long jobs that queue for the GPUs of one node, where the oldest is cancelled."""
        spec = JobSpec(command=LONG, name=self._world.token(), cwd="/", gpus=1, on=("node0",))
        self._call(self._users[0], requests.Submit(spec=spec, environment={}))
        if len(self._jobs) > len(self._world.machines[0].gpus):
            number, owner, _ = self._jobs[-1 - len(self._world.machines[0].gpus)]
            self.asked[requests.Cancel, int(number)] += 1
            self._call(owner, requests.Cancel(ids=[number]))

    def change(self):
        if not self._jobs:
            return
        random = self._random
        number, owner, tasks = random.choice(self._jobs[-random.choice([2, 8]) :])
        ids = [f"{number}_{random.choice(tasks)}" if tasks and random.random() < 0.5 else number]
        peer, request = random.choice(
            [
                *[(owner, requests.Cancel(ids=ids))] * 2,
                (owner, requests.Cancel(ids=ids, kill=True)),
                *[(owner, requests.Retry(ids=ids))] * 4,
                (owner, requests.Retry(ids=ids, force=True)),
                (owner, requests.Retry(ids=ids, downstream=True)),
                *[(owner, requests.Update(ids=ids, amendment=self._amendment(tasks)))] * 3,
                (owner, requests.Hold(ids=ids)),
                (owner, requests.Release(ids=ids)),
                (owner, requests.Update(ids=ids, time_limit=3)),
                (owner, requests.SetPriority(ids=ids, priority=random.choice([1, 200]))),
                (self._admin, requests.SetPriority(ids=ids, priority=1, force=True)),
            ]
        )
        amendment = request.amendment if isinstance(request, requests.Update) else None
        if amendment and amendment.replaced and self._has_singletons:
            return  # a job that followed a later singleton of its name would wait for ever
        self.asked[type(request), int(number)] += 1
        if isinstance(request, requests.Retry) and request.force:
            self.forced.add(int(number))
        if isinstance(request, requests.Retry) and request.downstream:
            self.rerun.add(int(number))
        self._call(peer, request)

    def look(self):
        queries = [requests.ListJobs(recent=2, fold_arrays=True), requests.ListNodes()]
        self._call(self._admin, self._random.choice(queries))

    def drain(self, machine):
        gpu, drained = self._random.choice([None, 0]), self._random.random() < 0.6
        self._call(self._admin, Drain(node=machine.name, gpu=gpu, drained=drained))

    def _amendment(self, is_array):
        random = self._random
        return random.choice(
            [
                Amendment(changes={"cpus": random.choice([1, 2]), "gpus": random.choice([0, 1])}),
                Amendment(changes={"gpu_fraction": 0.5, "env": {"A": self._world.token()}}),
                Amendment(max_running=random.choice([None, 1, 2])),
                Amendment(begin=random.choice([None, Begin(at=0, delay=4)])),
                *[Amendment(replaced=tuple(_KINDS), dependencies=[self._dependency(is_array)])] * 2,
            ]
        )

    def _dependency(self, array):
        number, _, tasks = self._random.choice(self._jobs[-5:])
        if array and tasks and self._random.random() < 0.7:
            return Dependency("aftercorr", number)
        task = f"_{self._random.choice(tasks)}" if tasks and self._random.random() < 0.3 else ""
        return Dependency(self._random.choice(_KINDS), number + task)

    def _call(self, peer, request):
        self.unanswered[self._world.token()] = peer, request, 0

    def _on_reply(self, reply):
        again = reply.refusal and reply.refusal.kind in ("NotReady", "Underway")
        if reply.id not in self.unanswered or again:
            return
        peer, request, _ = self.unanswered.pop(reply.id)
        if isinstance(request, requests.Submit) and not reply.refusal:
            self._world.promises.on_acknowledged(request, int(reply.result["id"]))
            self._jobs.append((reply.result["id"], peer, request.array and request.array.indices))
            self._services[peer] += [reply.result["id"]] if request.spec.service else []
