"""The broker with a thousand nodes: their heartbeats, a job's cost, and all returning at once."""

import multiprocessing
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks import servers
from benchmarks.measuring import MB, cpu_seconds, peak_memory, seconds, table, until
from benchmarks.servers import Server
from benchmarks.simulated import GPUS, run_agents
from taskq import Client
from taskq_protocol.joining import join

FLEETS = (10, 1000)
JOBS, SINGLE_JOBS, QUIET_SECONDS = 10_000, 500, 20


class _Result(NamedTuple):
    heartbeats: float  # of a core
    in_array: float  # CPU seconds a job, beyond the heartbeats
    singly: float
    return_seconds: float
    lost: int
    memory: int


def run() -> None:
    results = [_measure(size) for size in FLEETS]
    rows = {
        "heartbeats, of a core": lambda r: f"{100 * r.heartbeats:.1f}%",
        "broker's CPU a job, in an array": lambda r: f"{1000 * r.in_array:.2f} ms",
        "broker's CPU a job, submitted and awaited singly": lambda r: f"{1000 * r.singly:.2f} ms",
        "all back after SIGKILL of the broker": lambda r: f"{r.return_seconds:.1f} s",
        "running jobs lost or started again": lambda r: r.lost,
        "broker's peak memory": lambda r: f"{r.memory / MB:.0f} MB",
    }
    heading = ["", *(f"{size:,} agents" for size in FLEETS)]
    table(heading, [[name, *map(show, results)] for name, show in rows.items()])


def _measure(size: int) -> _Result:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        listen = "--listen", f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with servers.scratch() as folder:
        server = Server(folder)
        with server.daemon("broker", *listen), server.client() as client, _agents(server, size):
            # Half of the GPUs train all along, in jobs of mixed sizes.
            for gpus, share in ((1, 8), (2, 8), (4, 4)):
                client.submit(
                    ["sleep"], gpus=gpus, array=range(size * GPUS // share // gpus), retries=1
                )
            until(lambda: not client.ping().pending)
            running = client.ping().running
            idle, in_array, singly = _costs(server, client)
            memory = peak_memory(server.process("broker"))

            broker = server.process("broker")
            broker.kill()
            broker.wait()
            start = time.monotonic()
            with server.daemon("broker", *listen):
                until(lambda: client.ping().nodes_up == size)
                back = time.monotonic() - start
                time.sleep(QUIET_SECONDS)
                intact = sum(job.attempt == 1 for job in client.jobs(state="running"))
            if "unreachable" in (folder / "broker.log").read_text():
                raise RuntimeError("a node was taken for unreachable")
    return _Result(idle, in_array, singly, back, running - intact, memory)


def _costs(server: Server, client: Client) -> tuple[float, float, float]:
    broker = server.process("broker")

    def cost(action: Callable[[], object]) -> tuple[float, float]:
        before = cpu_seconds(broker)
        taken = seconds(action)
        return cpu_seconds(broker) - before, taken

    cpu, taken = cost(lambda: time.sleep(QUIET_SECONDS))
    idle = cpu / taken
    cpu, taken = cost(lambda: client.submit(["true"], gpus=1, array=range(JOBS)).wait())
    in_array = (cpu - idle * taken) / JOBS
    cpu, taken = cost(lambda: [client.submit(["true"], gpus=1).wait() for _ in range(SINGLE_JOBS)])
    return idle, in_array, (cpu - idle * taken) / SINGLE_JOBS


@contextmanager
def _agents(server: Server, size: int) -> Iterator[None]:
    with server.client() as client:
        token = client.admin.invite(uses=size)
        keys = [join(token, "node", server.folder / f"keys/{n}", f"node{n}") for n in range(size)]
        forking = multiprocessing.get_context("fork")
        stop = forking.Event()
        process = forking.Process(target=run_agents, args=(keys, stop))
        process.start()
        try:
            until(lambda: client.ping().nodes_up == size)
            yield
        finally:
            stop.set()
            process.join()
