"""The same work on SQLite and on PostgreSQL, and the time that a change of leader takes."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil
import pytest

from benchmarks import servers, throughput
from benchmarks.measuring import seconds, table, until
from benchmarks.peers import TRUE
from benchmarks.servers import Server
from benchmarks.throughput import ARRAY, CHAIN, CONFIG, ROUNDS, spread
from taskq import TaskqError
from tests.harness import postgresql

SUBMITS = 500
_PORT = 7571

Fault = Callable[[psutil.Process], object]


def run() -> None:
    try:
        postgresql.programs()
    except (pytest.skip.Exception, pytest.fail.Exception) as lack:
        print(f"left out: {lack}")
        return
    with _database() as alone, _database(replicated=True) as replicated:
        _throughput(
            {
                "SQLite": lambda: None,
                "PostgreSQL": alone.new_database,
                "PostgreSQL, synchronous replica": replicated.new_database,
            }
        )
        _failover(alone)


def _throughput(engines: dict[str, Callable[[], str | None]]) -> None:
    figures: dict[str, list[tuple[float, float, float]]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, new_ledger in engines.items():
            with servers.shared(_config(new_ledger())) as server:
                rate = ARRAY / throughput.array(server, ARRAY)
                hop = 1000 * throughput.chain(server, CHAIN) / CHAIN
                figures[name].append((rate, hop, 1000 * _submit(server)))
    units = ("", " ms", " ms")
    table(
        ["", "jobs a second", "one dependent job to the next", "one submit"],
        [[name, *map(spread, zip(*its, strict=True), units)] for name, its in figures.items()],
    )


def _submit(server: Server) -> float:
    with server.client() as client:
        submit = partial(client.submit, [TRUE], hold=True, cwd="/")
        return statistics.median(seconds(submit) for _ in range(SUBMITS))


def _failover(database: postgresql.Server) -> None:
    faults: dict[str, Fault] = {
        "the leader is stopped": lambda leader: (leader.terminate(), leader.wait()),
        "the leader is killed": lambda leader: (leader.kill(), leader.wait()),
        "the leader is frozen": psutil.Process.suspend,
        "PostgreSQL is restarted": lambda leader: database.restart(),
    }
    times = {
        name: [_until_a_job_runs(database.new_database(), fault) for _ in range(ROUNDS)]
        for name, fault in faults.items()
    }
    times["SQLite: the broker is killed, and started at once"] = [
        _until_a_job_runs(None, faults["the leader is killed"]) for _ in range(ROUNDS)
    ]
    table(["", "until a new job has run"], [[name, spread(it, " s")] for name, it in times.items()])


def _until_a_job_runs(url: str | None, fault: Fault) -> float:
    with ExitStack() as stack:

        def home(config: str) -> Server:
            folder = stack.enter_context(servers.scratch())
            (folder / "config.toml").write_text(config)
            return Server(folder)

        heads = [home(_config(url, _PORT + number)) for number in range(2 if url else 1)]
        for count, head in enumerate(heads, 1):
            stack.enter_context(head.daemon("broker"))
            until(partial(_has_heads, heads[0], count if url else 0))
        node = home(_config(None))
        token = heads[0].taskq("invite", "node").strip()
        stack.enter_context(node.daemon("agent", "--join", token))
        until(node.home.agent_socket.exists)
        client = stack.enter_context(node.client())
        until(client.nodes)
        client.submit([TRUE], cwd="/").wait()
        time.sleep(3)  # in which the node hears of the standby
        leader = heads[0].process("broker")
        started = time.perf_counter()
        fault(leader)
        if not url:
            stack.enter_context(heads[0].daemon("broker"))
        client.submit([TRUE], cwd="/").wait()
        took = time.perf_counter() - started
        if leader.is_running():
            leader.resume()
        return took


def _has_heads(server: Server, count: int) -> bool:
    with suppress(TaskqError), server.client() as client:
        return len(client.heads()) == count
    return False


def _config(url: str | None, port: int | None = None) -> str:
    ledger = f'ledger = "{url}"\n' if url else ""
    listen = f'listen = "tcp://127.0.0.1:{port}"\n' if port else ""
    return f"{CONFIG}allow_root = {str(os.geteuid() == 0).lower()}\n[broker]\n{ledger}{listen}"


@contextmanager
def _database(*, replicated: bool = False) -> Iterator[postgresql.Server]:
    """With PostgreSQL's own default for memory, which the tests lower."""
    with ExitStack() as stack:

        def start(**options: object) -> postgresql.Server:
            folder = stack.enter_context(servers.scratch())
            server = postgresql.Server(folder, shared_buffers="128MB", **options)
            stack.callback(server.stop)
            return server

        primary = start()
        if replicated:
            start(copy_of=primary)
            primary.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.sql("SELECT pg_reload_conf()")
        yield primary
