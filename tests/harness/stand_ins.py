"""Hundreds of nodes in one process: the agent's real session code, over pretend machines."""

import os
import select
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from functools import partial

import zmq
from msgspec.structs import replace

from taskq_agent.session.reporter import BrokerFrame, Reporter
from taskq_agent.state import Identity
from taskq_protocol.messages.attempts import (
    Ended,
    Held,
    LogData,
    LogExtent,
    Outcome,
    Report,
    Started,
)
from taskq_protocol.messages.nodes import GpuInfo, GpuProcess, NodeReport
from taskq_protocol.wire import codec
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.sessions import HEARTBEAT_SECONDS
from taskq_protocol.wire.sockets import ipc_address

_frames = codec.Decoder[BrokerFrame](BrokerFrame)


class Machine:
    """An executor that starts no process. A job runs until it is stopped, or `end` is called."""

    def __init__(self, name, gpus=8, model="NVIDIA A100-SXM4-80GB", gib=80):
        self.name = name
        self.jobs = {}  # the Launch of each that runs, by key
        self._attempts = {}
        card = GpuInfo(index=0, uuid="", model=model, state="free", memory_total_mib=gib << 10)
        uuids = (f"GPU-{name}-{index}-".ljust(40, "0") for index in range(gpus))
        self._gpus = [replace(card, index=index, uuid=uuid) for index, uuid in enumerate(uuids)]

    def read(self, gpu, jobs):
        """What `gpu` reports while `jobs` hold it."""
        processes = [GpuProcess(pid=1, user=j.user, memory_mib=30000, job=j.job) for j in jobs]
        used, load = 30000 * len(jobs), 90 if jobs else 0
        return replace(gpu, memory_used_mib=used, utilization=load, processes=processes)

    def begin(self, launch):
        self._progress(Started(launch.key, LogExtent(f"/logs/{launch.job}.log")))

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
            self.begin(launch)

    def renew_leases(self, heard_at):
        pass

    def stop(self, key, grace):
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
    """`watch` is told of each descriptor that signals when the agent may have work."""

    def __init__(self, machine, connect, watch):
        self.machine, self._connect, self._watch = machine, connect, watch
        identity = Identity(machine.name, machine.name, machine.name)
        self._reporter = Reporter(identity, machine, self, lambda: os.urandom(8).hex())
        machine.recover(self._reporter.tell)
        self._dealer = None
        self.reconnect()

    def send(self, data):
        return self._dealer.send(data)

    def reconnect(self):
        self.close()
        self._dealer = self._connect(events=zmq.EVENT_DISCONNECTED, pings=False)
        for socket in self._dealer.socket, self._dealer.monitor:
            self._watch(socket.FD, self)

    def close(self):
        if self._dealer:
            self._dealer.close()

    def turn(self, *, report=False):
        """A socket's descriptor signals only edges, so this reads until nothing is left."""
        if zmq.EVENT_DISCONNECTED in self._dealer.events():
            self._reporter.end_session("the connection closed")
        if report:
            self._reporter.tell(Report(self.machine.report()))
        while True:
            self._reporter.flush(time.monotonic())
            if not self._dealer.socket.EVENTS & zmq.POLLIN:
                return
            self._reporter.on_frame(_frames.decode(self._dealer.socket.recv()), time.monotonic())


class StandIns:
    """Agents for `machines`, which work only in `turn`, `serve` or `running`.

    They use the Unix socket in `home`, or with `keys` (one for each), the broker's TCP port.
    """

    def __init__(self, home, machines, keys=None):
        self._poller, self._by_descriptor = select.epoll(), {}
        routes = (
            [partial(Dealer, key.address, key) for key in keys]
            if keys
            else [partial(Dealer, ipc_address(home / "broker.sock"))] * len(machines)
        )
        pairs = zip(machines, routes, strict=True)
        self._agents = deque(_Agent(machine, route, self._watch) for machine, route in pairs)

    def turn(self, *, report=False):
        for agent in self._agents:
            agent.turn(report=report)

    def serve(self, stop):
        """They answer, and report in turns, until `stop` is set; then they are gone."""
        due, pause = time.monotonic(), HEARTBEAT_SECONDS / len(self._agents)
        while not stop.is_set():
            for descriptor, _ in self._poller.poll(max(0, due - time.monotonic())):
                self._by_descriptor[descriptor].turn()
            while due <= time.monotonic() and not stop.is_set():
                due = max(due + pause, time.monotonic() - 1)
                self._agents.rotate()
                self._agents[0].turn(report=True)
        for agent in self._agents:
            agent.close()
        self._poller.close()

    @contextmanager
    def running(self):
        """They serve from a thread until the block ends."""
        done = threading.Event()
        thread = threading.Thread(target=self.serve, args=(done,))
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _watch(self, descriptor, agent):
        self._by_descriptor[descriptor] = agent
        with suppress(FileExistsError):  # ZeroMQ has used a closed socket's descriptor again
            self._poller.register(descriptor, select.EPOLLIN)
