"""Hundreds of nodes in one process: the agent's real session code, over pretend machines."""

import os
import threading
import time
from contextlib import contextmanager

import zmq
from msgspec.structs import replace

from taskq_agent.reporter import BrokerFrame, Identity, Reporter
from taskq_protocol import codec
from taskq_protocol.attempts import Ended, Held, LogData, LogExtent, Outcome, Report, Started
from taskq_protocol.nodes import GpuInfo, GpuProcess, NodeReport
from taskq_protocol.sockets import Dealer, ipc_address

_frames = codec.Decoder[BrokerFrame](BrokerFrame)


class Machine:
    """An executor that starts no process. A job runs until it is stopped, or `end` is called."""

    def __init__(self, name, gpus=8, model="NVIDIA A100-SXM4-80GB", gib=80):
        self.name = name
        self.jobs = {}  # the Launch of each that runs, by key
        self._attempts = {}
        card = GpuInfo(index=0, uuid="", model=model, state="free", memory_total_mib=gib << 10)
        self._gpus = [replace(card, index=i, uuid=f"GPU-{name}-{i}") for i in range(gpus)]

    def read(self, gpu, jobs):
        """What `gpu` reports while `jobs` hold it."""
        processes = [GpuProcess(pid=1, user=j.user, memory_mib=30000, job=j.job) for j in jobs]
        used, load = 30000 * len(jobs), 90 if jobs else 0
        return replace(gpu, memory_used_mib=used, utilization=load, processes=processes)

    def end(self, key, outcome, duration=0.0):
        log = LogExtent(f"/logs/{self.jobs.pop(key).job}.log")
        self._progress(Ended(key=key, outcome=outcome, log=log, duration=duration))

    def recover(self, tell):
        self._tell = tell

    def report(self):
        gpus = [
            self.read(gpu, [job for job in self.jobs.values() if gpu.uuid in job.allocation.gpus])
            for gpu in self._gpus
        ]
        return NodeReport(cpus=64, memory=512 << 30, gpus=gpus, driver="570.86.15", allow_root=True)

    def held(self):
        return list(self._attempts.values())

    def start(self, launch):
        if launch.key not in self._attempts:
            self.jobs[launch.key] = launch
            self._attempts[launch.key] = Held(launch.key, launch.allocation)
            self._progress(Started(launch.key, LogExtent(f"/logs/{launch.job}.log")))

    def stop(self, key):
        if key in self.jobs:
            self.end(key, Outcome("stopped"))

    def fetch_log(self, order):
        self._tell(LogData(ticket=order.ticket))

    def forget(self, key):
        self._attempts.pop(key, None)

    def _progress(self, news):
        self._attempts[news.key].progress = news
        self._tell(news)


class _Agent:
    def __init__(self, machine, address):
        self.machine, self.dealer = machine, Dealer(address)
        self.send = self.dealer.send
        identity = Identity(machine.name, machine.name, machine.name)
        self.reporter = Reporter(identity, machine, self, lambda: os.urandom(8).hex())
        machine.recover(self.reporter.tell)

    def reconnect(self):
        """ZeroMQ does it by itself on a Unix socket."""

    def turn(self, report):
        while self.dealer.socket.EVENTS & zmq.POLLIN:
            self.reporter.on_frame(_frames.decode(self.dealer.socket.recv()), time.monotonic())
        if report:
            self.reporter.tell(Report(self.machine.report()))
        self.reporter.flush(time.monotonic())


class StandIns:
    """Agents for `machines`, on the broker in `home`. They work only in `turn` or `running`."""

    def __init__(self, home, machines):
        self._agents = [_Agent(each, ipc_address(home / "broker.sock")) for each in machines]

    def turn(self, *, report=False):
        for agent in self._agents:
            agent.turn(report)

    @contextmanager
    def running(self):
        """They answer, and report every two seconds, until the block ends; then they are gone."""
        done = threading.Event()

        def work():
            turns = 0
            while not done.wait(0.1):
                turns += 1
                self.turn(report=turns % 20 == 0)

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            for agent in self._agents:
                agent.dealer.close()
