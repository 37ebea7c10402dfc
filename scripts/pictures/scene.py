"""A small lab's afternoon on simulated GPUs, played to a real broker whose clock runs fast."""

import math
import multiprocessing
import random
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

from msgspec.structs import replace

from taskq import Client
from taskq_broker import daemon, serving
from taskq_protocol.host.clock import Uptime
from taskq_protocol.host.home import Home
from taskq_protocol.messages.attempts import Outcome
from taskq_protocol.messages.nodes import GpuProcess
from taskq_protocol.wire.joining import join
from tests.harness.stand_ins import Machine, StandIns

MINUTES = 150

_STEP_SECONDS = 5  # less than the silence after which a node is unreachable
_OUTSIDER_FROM = 112

# By a job's script: the minutes that it takes, its load, its GiB on each GPU, and its exit code.
_WORK = {
    "pretrain.py": (900, 96, 71, 0),
    "finetune.py": (105, 88, 52, 0),
    "tokenize.py": (20, 0, 0, 0),
    "sweep.py": (19, 72, 17, 0),
    "distill.py": (400, 90, 58, 0),
    "embed.py": (300, 45, 14, 0),
    "ablate.py": (4, 60, 22, 1),
    "evaluate.py": (10, 60, 20, 0),
}
_A100 = {"gpu_model": "A100", "cpus": 16, "mem": "128G"}
_RTX = {"gpu_model": "4090", "cpus": 8, "mem": "32G"}
# The minute, the user, the job's name, its script and its options.
_SUBMISSIONS = [
    (1, "alice", "tokenize", "tokenize.py", {"gpus": 0, "cpus": 16}),
    (1, "alice", "pretrain-7b", "pretrain.py", {"gpus": 4, "after": 1, "time": "2d", **_A100}),
    (1, "alice", "evaluate", "evaluate.py", {"gpus": 1, "after": 2}),
    (2, "bob", "finetune-vit", "finetune.py", {"gpus": 4, **_A100}),
    (80, "bob", "embed-corpus", "embed.py", {"gpus": 1, **_RTX}),
    (99, "bob", "lr-sweep", "sweep.py", {"gpus": 1, "array": "0-11%2", **_RTX}),
    (118, "alice", "ablation", "ablate.py", {"gpus": 2, **_A100}),
    (127, "bob", "distill", "distill.py", {"gpus": 3, "time": "8h", **_A100}),
    (141, "bob", "finetune-large", "finetune.py", {"gpus": 4, **_A100}),
]


class _LabMachine(Machine):
    def __init__(self, *arguments, watts, outsider=None):
        super().__init__(*arguments)
        self._watts, self._outsider = watts, outsider
        self._minute, self._started = 0, {}
        self._random = random.Random(self.name)

    def advance(self, minute):
        self._minute = minute
        for key, job in list(self.jobs.items()):
            minutes, _, _, code = _WORK[job.command[1]]
            if self._age(job) >= minutes:
                why = ("exit", f"exited with code {code}") if code else ()
                self.end(key, Outcome(*why, exit_code=code), 60.0 * self._age(job))

    def read(self, gpu, jobs):
        load, processes = 0, []
        for job in jobs:
            _, busy, gib, _ = _WORK[job.command[1]]
            pausing = self._age(job) % 25 < 0.9  # to load data, or to write a checkpoint
            load += 8 if pausing else self._random.gauss(busy, (104 - busy) / 12)
            memory = gib * 1024 + 300
            processes.append(GpuProcess(pid=1, user=job.user, memory_mib=memory, job=job.job))
        if gpu.index == self._outsider and self._minute > _OUTSIDER_FROM:
            load = 40 + 30 * math.sin(self._minute / 2) + self._random.gauss(0, 4)
            processes = [GpuProcess(pid=2, user="alice", memory_mib=11500)]
            gpu = replace(gpu, state="foreign", message="used by alice outside taskq")
        load = max(0, min(100, round(load)))
        return replace(
            gpu,
            utilization=load,
            memory_used_mib=sum(process.memory_mib for process in processes),
            temperature=round(31 + 0.41 * load + gpu.index % 3),
            power_watts=round(self._watts * (0.13 + 0.0081 * load)),
            processes=processes,
        )

    def _age(self, job):
        return self._minute - self._started.setdefault(job.key, self._minute)


@contextmanager
def lab(folder):
    """Gives the home of alice, once the broker's clock has caught up with the real one."""
    home = folder / "broker"
    ahead = multiprocessing.Value("d", 0.0)
    broker = multiprocessing.Process(target=_serve, args=(home, ahead))
    home.mkdir()
    (home / "managed").touch()
    broker.start()
    try:
        while not (home / "broker.sock").exists() and broker.is_alive():
            time.sleep(0.05)
        admin = Client(home)
        users = {name: _log_in(admin, name, folder / name) for name in ("alice", "bob")}
        machines = [
            _LabMachine("gpu1", 8, "NVIDIA A100-SXM4-80GB", 80, watts=400),
            _LabMachine("gpu2", 4, "NVIDIA GeForce RTX 4090", 24, watts=450, outsider=3),
        ]
        agents = StandIns(home, machines)
        while admin.ping().nodes_up < len(machines):
            agents.turn()
        for seconds in range(0, MINUTES * 60 + 1, _STEP_SECONDS):
            ahead.value = seconds
            for minute, user, name, script, options in _SUBMISSIONS:
                if minute * 60 == seconds:
                    users[user].submit(["python", script], name=name, clean_env=True, **options)
            for machine in machines:
                machine.advance(seconds / 60)
            agents.turn(report=True)
            admin.ping()
        with agents.running():
            yield folder / "alice"
    finally:
        broker.terminate()
        broker.join()


def _serve(home, ahead):
    serving.time = SimpleNamespace(
        time=lambda: time.time() - MINUTES * 60 + ahead.value,
        monotonic=lambda: time.monotonic() + ahead.value,
        thread_time=time.thread_time,
    )
    serving.read_uptime = lambda: Uptime("boot", serving.time.monotonic())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    daemon.serve(Home.at(home), listen=f"tcp://127.0.0.1:{port}")


def _log_in(admin, name, home):
    """As remote users, they need no accounts on this machine."""
    home.mkdir()
    join(admin.admin.invite(name), "user", Home.at(home).login_key)
    return Client(home)
