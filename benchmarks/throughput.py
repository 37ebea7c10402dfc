"""An array of /bin/true on two slots, and a chain of dependent jobs, on every queue."""

import multiprocessing
import os
import pwd
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks import peers, servers
from benchmarks.measuring import seconds, table
from benchmarks.peers import SLOTS, TRUE, Peer
from benchmarks.servers import Server

ARRAY, CHAIN, ROUNDS = 2000, 500, 5

CONFIG = f"[agent]\ncpus = {SLOTS}\n"

Workload = Callable[[Server, int], float]


def run() -> None:
    queues = [*peers.installed(), _taskq("taskq, personal server", _on_personal_server)]
    if os.geteuid() == 0:
        queues.append(_taskq("taskq, root agent, another user's jobs", as_another_user))
    compare(queues, ROUNDS)


def compare(queues: list[Peer], rounds: int) -> None:
    rates: dict[str, list[float]] = {queue.name: [] for queue in queues}
    hops: dict[str, list[float]] = {queue.name: [] for queue in queues}
    for turn in range(rounds):
        for queue in (queue for queue in queues if not (turn and queue.most)):
            in_array, in_chain = queue.most or (ARRAY, CHAIN)
            rates[queue.name].append(in_array / queue.array(in_array))
            hops[queue.name].append(1000 * queue.chain(in_chain) / in_chain)
    floor = statistics.median(rates[queues[0].name])
    table(
        ["", "jobs a second", "of xargs", "one dependent job to the next"],
        [
            [
                name,
                spread(rates[name], ""),
                f"{statistics.median(rates[name]) / floor:.2g}",
                spread(hops[name], " ms"),
            ]
            for name in rates
        ],
    )


def array(server: Server, count: int, mem: str | None = None) -> float:
    with server.client() as client:
        start = partial(client.submit, [TRUE], array=range(count), cwd="/", mem=mem)
        return seconds(lambda: _must_succeed(start().wait().state))


def chain(server: Server, count: int, mem: str | None = None) -> float:
    with server.client() as client:
        last = head = client.submit([TRUE], hold=True, cwd="/", mem=mem)
        for _ in range(count - 1):
            last = client.submit([TRUE], after=last, cwd="/", mem=mem)
        return seconds(lambda: (client.release(head), _must_succeed(last.wait().state)))


def _taskq(name: str, on_server: Callable[[Workload, int], float]) -> Peer:
    return Peer(name, partial(on_server, array), partial(on_server, chain))


def _on_personal_server(workload: Workload, count: int) -> float:
    with servers.personal(CONFIG) as server:
        return workload(server, count)


def as_another_user(workload: Workload, count: int, config: str = CONFIG) -> float:
    with (
        servers.shared(config) as server,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _become_nobody) as nobody,
    ):
        return nobody.submit(workload, server, count).result()


def _become_nobody() -> None:
    nobody = pwd.getpwnam("nobody")
    os.setgroups([])
    os.setgid(nobody.pw_gid)
    os.setuid(nobody.pw_uid)


def _must_succeed(state: str) -> None:
    if state != "succeeded":
        raise RuntimeError(f"the jobs {state}")


def spread(values: Sequence[float], unit: str) -> str:
    def figure(value: float) -> str:
        return f"{value:,.0f}" if value >= 20 else f"{value:.2f}" if value < 5 else f"{value:.1f}"

    middle = figure(statistics.median(values)) + unit
    return f"{middle} ({figure(min(values))} to {figure(max(values))})" if values[1:] else middle
