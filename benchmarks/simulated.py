"""Many agents in one process: the real session code and CURVE sockets, over pretend machines."""

import logging
import os
import random
import resource
import select
import time
from collections import deque
from multiprocessing.synchronize import Event

import zmq
from msgspec.structs import replace

from taskq_agent.executor import Tell
from taskq_agent.reporter import BrokerFrame, Identity, Reporter
from taskq_protocol import codec
from taskq_protocol.attempts import Ended, Held, Launch, LogExtent, Outcome, Report, Started
from taskq_protocol.keys import Credentials
from taskq_protocol.nodes import GpuInfo, GpuProcess, NodeReport
from taskq_protocol.sessions import HEARTBEAT_SECONDS
from taskq_protocol.sockets import Dealer

GPUS = 8

_frames = codec.Decoder[BrokerFrame](BrokerFrame)


class Machine:
    """An executor whose `sleep` runs until it is stopped, and whose other jobs end at once."""

    def __init__(self, name: str) -> None:
        self._attempts: dict[str, Held] = {}
        self._jobs: dict[str, Launch] = {}
        self._gpus = [
            GpuInfo(
                index=index,
                uuid=f"GPU-{name}-{index}".ljust(40, "0"),
                model="NVIDIA A100-SXM4-80GB",
                state="free",
                memory_total_mib=81920,
                island=0,
                numa=index // 4,
            )
            for index in range(GPUS)
        ]

    def recover(self, tell: Tell) -> None:
        self._tell = tell

    def report(self) -> NodeReport:
        """Its readings differ every time, as a real machine's do."""
        jobs = {uuid: each.job for each in self._jobs.values() for uuid in each.allocation.gpus}
        gpus = [self._read(gpu, jobs.get(gpu.uuid)) for gpu in self._gpus]
        return NodeReport(cpus=64, memory=1 << 40, gpus=gpus, driver="570.86.15", allow_root=True)

    def sample(self) -> None:
        self._tell(Report(self.report()))

    def held(self) -> list[Held]:
        return list(self._attempts.values())

    def start(self, launch: Launch) -> None:
        if launch.key not in self._attempts:
            self._jobs[launch.key] = launch
            self._attempts[launch.key] = Held(launch.key, launch.allocation)
            if launch.command[0] == "sleep":
                self._progress(Started(launch.key, LogExtent(f"/logs/{launch.job}.log")))
            else:
                self._end(launch.key, Outcome(exit_code=0))

    def stop(self, key: str) -> None:
        if key in self._jobs:
            self._end(key, Outcome("stopped"))

    def forget(self, key: str) -> None:
        self._attempts.pop(key, None)

    def _end(self, key: str, outcome: Outcome) -> None:
        log = LogExtent(f"/logs/{self._jobs.pop(key).job}.log")
        self._progress(Ended(key=key, outcome=outcome, log=log, duration=0.0))

    def _progress(self, news: Started | Ended) -> None:
        self._attempts[news.key].progress = news
        self._tell(news)

    def _read(self, gpu: GpuInfo, job: str | None) -> GpuInfo:
        used = random.randrange(30000, 31000) if job else 0
        return replace(
            gpu,
            memory_used_mib=used,
            utilization=random.randrange(80, 100) if job else 0,
            temperature=random.randrange(30, 80),
            power_watts=random.randrange(60, 400),
            processes=[GpuProcess(pid=4242, user="root", memory_mib=used, job=job)] if job else [],
        )


class _Agent:
    def __init__(self, credentials: Credentials, hub: "_Hub") -> None:
        self._credentials, self._hub = credentials, hub
        name = str(credentials.name)
        self.machine = Machine(name)
        identity = Identity(name, name, name)
        self.reporter = Reporter(identity, self.machine, self, lambda: os.urandom(8).hex())
        self.machine.recover(self.reporter.tell)
        self._connect()

    def send(self, data: bytes) -> bool:
        return self._dealer.send(data)

    def reconnect(self) -> None:
        for socket in (self._dealer.socket, self._dealer.monitor):
            self._hub.poller.unregister(socket.FD)
        self._dealer.close()
        self._connect()

    def turn(self) -> None:
        """A socket's descriptor signals only edges, so this reads until nothing is left."""
        if zmq.EVENT_DISCONNECTED in self._dealer.events():
            self.reporter.end_session("the connection closed")
        while True:
            self.reporter.flush(time.monotonic())
            if not self._dealer.socket.EVENTS & zmq.POLLIN:
                return
            self.reporter.on_frame(_frames.decode(self._dealer.socket.recv()), time.monotonic())

    def _connect(self) -> None:
        address = self._credentials.address
        self._dealer = Dealer(address, self._credentials, events=zmq.EVENT_DISCONNECTED)
        for socket in (self._dealer.socket, self._dealer.monitor):
            self._hub.agents[socket.FD] = self
            self._hub.poller.register(socket.FD, select.EPOLLIN)


class _Hub:
    def __init__(self) -> None:
        self.poller = select.epoll()
        self.agents: dict[int, _Agent] = {}


def run_agents(keys: list[Credentials], stop: Event) -> None:
    logging.disable()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    zmq.Context.instance().set(zmq.MAX_SOCKETS, 8 * len(keys))
    hub = _Hub()
    agents = deque(_Agent(credentials, hub) for credentials in keys)
    due = time.monotonic()
    while not stop.is_set():
        for descriptor, _ in hub.poller.poll(max(0, due - time.monotonic())):
            hub.agents[descriptor].turn()
        while due <= time.monotonic():
            due = max(due + HEARTBEAT_SECONDS / len(agents), time.monotonic() - 1)
            agents.rotate()
            agents[0].machine.sample()
            agents[0].turn()
