"""The CPU time that each of taskq's processes spends on one /bin/true, and the disk's share."""

import os
from collections import defaultdict
from pathlib import Path

from benchmarks import servers, throughput
from benchmarks.measuring import cpu_seconds, medians, table
from benchmarks.peers import TRUE
from benchmarks.servers import Server

_WARMING_JOBS, _SYNCS = 50, 500
_COMMIT = bytes(10 * 4096)  # about what one job of a chain adds to SQLite's log


def run() -> None:
    with servers.personal(throughput.CONFIG) as server:
        table(
            ["CPU for a job", "broker", "agent", "keeper"],
            [
                ["in an array", *_costs(server, "array", throughput.ARRAY)],
                ["in a chain", *_costs(server, "chain", throughput.CHAIN)],
            ],
        )
        print(f"A bare write and sync of a commit takes {1000 * _sync(server.folder):.2f} ms.")


def _sync(folder: Path) -> float:
    with open(folder / "synced", "wb", buffering=0) as file:

        def commit() -> None:
            os.pwrite(file.fileno(), _COMMIT, 0)
            os.fdatasync(file.fileno())

        return medians({"commit": commit}, _SYNCS)["commit"]


def _costs(server: Server, shape: str, count: int) -> list[str]:
    with server.client() as client:
        tasks = range(count) if shape == "array" else None
        last = head = client.submit([TRUE], array=tasks, hold=True, cwd="/")
        for _ in range(0 if tasks else count - 1):
            last = client.submit([TRUE], after=last, cwd="/")
        throughput.array(server, _WARMING_JOBS)
        before = _spent(server)
        client.release(head)
        last.wait()
        spent = _spent(server)
    costs = defaultdict[str, float](float)
    for (role, pid), seconds in spent.items():
        costs[role] += seconds - before.get((role, pid), 0.0)
    return [f"{1000 * costs[role] / count:.2f} ms" for role in ("broker", "agent", "keeper")]


def _spent(server: Server) -> dict[tuple[str, int], float]:
    """A keeper that has gone meanwhile was idle."""
    agent = server.process("agent")
    keepers = [("keeper", it) for it in agent.children() if it.name() == "taskq-keeper"]
    processes = [("broker", server.process("broker")), ("agent", agent), *keepers]
    return {(role, process.pid): cpu_seconds(process) for role, process in processes}
