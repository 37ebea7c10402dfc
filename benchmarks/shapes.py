"""The broker's CPU for a short job, while thousands wait that each ask for something else.

It is the core and a ledger in memory, without sockets or agents, so the ratios are at their worst.
"""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.measuring import table
from tests.simulation.bench import GIB, Bench
from tests.simulation.project_lab import ProjectLab

MIB, HOUR = 1 << 20, 3600
COUNTS, SHORT_JOBS = (3000, 12_000), 100


class Case(NamedTuple):
    waiting: Callable[[int], dict[str, Any]]  # the options of the nth shape
    ahead: tuple[dict[str, Any], ...] = ({"gpus": 4},)
    quota: int | None = None
    users: int = 1
    outsiders: int = 0
    project: dict[str, Any] | None = None  # the settings of user0's


def _by_memory(n: int) -> dict[str, Any]:
    return {"gpus": 1, "mem": GIB + n * MIB // 8}


def _by_time(n: int) -> dict[str, Any]:
    return {"gpus": 1, "time_limit": 30 * HOUR + n}


_KEPT = {"gpus": 1}, {"gpus": 4}
CASES = {
    "`--mem`, for GPUs": Case(_by_memory),
    "`--mem`, for GPUs, of 30 users": Case(_by_memory, users=30),
    "`--mem`, for memory": Case(lambda n: {"mem": 3 * GIB + n * MIB // 8}, ({"mem": 6 * GIB},)),
    "`--mem`, for a quota": Case(_by_memory, ({"gpus": 2},), quota=2),
    "`--mem`, for an outsider's GPUs": Case(_by_memory, (), outsiders=4),
    "`--mem`, behind a reservation": Case(_by_memory, _KEPT),
    "`--cpus` and `--mem`, for CPUs": Case(
        lambda n: {"cpus": 9 + n % 50, "mem": GIB + n * MIB // 8}, ({"cpus": 56},)
    ),
    "`--gpu-mem`, for GPUs": Case(lambda n: {"gpus": 1, "gpu_mem": GIB + n * MIB}),
    "`--time`, for GPUs": Case(_by_time),
    "`--time`, beyond a guarantee, with a budget": Case(
        _by_time, project={"gpus": 2, "gpu_hours": 1e5}
    ),
    "`--time` and name, behind a reservation": Case(
        lambda n: _by_time(n) | {"name": f"run{n}"}, _KEPT
    ),
}


def crowded(case: Case, count: int, shapes: int) -> Bench:
    bench = ProjectLab()
    projects = {"vision": {"members": ["user0"], **case.project}} if case.project else {}
    bench.reload(quota=case.quota, **projects)
    box = bench.add_node(["A100"] * 4, cpus=64)
    for index in range(case.outsiders):
        bench.toggle_outsider(box, index)
    for options in case.ahead:
        bench.submit("user0", **options)
    with mock.patch.object(bench, "settle"):
        for n in range(count):
            bench.submit(f"user{n % case.users}", **case.waiting(n % shapes))
    bench.settle()
    return bench


def run_short_job(bench: Bench) -> None:
    bench.wait(0.01)
    bench.end(bench.submit("user0", name="short", time_limit=1))


def run() -> None:
    rows = []
    for name, case in CASES.items():
        one = _cost(case, COUNTS[0], 1)
        many = [_cost(case, count, count) for count in COUNTS]
        rows.append([name, f"{1000 * one:.2f} ms", *(f"{each / one:.1f}" for each in many)])
    table(["differ in, and wait", "one shape", *(f"{n:,}, times that" for n in COUNTS)], rows)


def _cost(case: Case, count: int, shapes: int) -> float:
    bench = crowded(case, count, shapes)
    with closing(bench.ledger):
        run_short_job(bench)
        start = time.process_time()
        for _ in range(SHORT_JOBS):
            run_short_job(bench)
        return (time.process_time() - start) / SHORT_JOBS
