"""Large arrays and graphs, run to their end, while another client keeps asking."""

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.sharedctypes import Synchronized
from multiprocessing.synchronize import Event

from benchmarks import servers
from benchmarks.measuring import MB, peak_memory, seconds, table
from benchmarks.peers import TRUE
from benchmarks.servers import Server
from taskq import Client, Draft, Job

SIZES = (10_000, 100_000)

_BATCH = 5_000
_ASK_SECONDS = 0.05


def run() -> None:
    rows = []
    for name, submit in {"array": _array, "graph": _graph}.items():
        results = [_measure(submit, size) for size in SIZES]
        for size, (taken, memory, wait) in zip(SIZES, results, strict=True):
            times, grown = taken / results[0][0], memory / results[0][1]
            figures = f"{taken:.1f} s ({times:.1f}x)", f"{memory / MB:.0f} MB ({grown:.1f}x)"
            rows.append([f"{name} of {size:,}", *figures, f"{wait:.2f} s"])
    table(["", "submit to end", "broker's peak memory", "another client's longest wait"], rows)


def _array(client: Client, size: int) -> Job:
    return client.submit([TRUE], array=range(size))


def _graph(client: Client, size: int) -> Job:
    """A chain of a tenth of the jobs, a fan-out from its end, and a fan-in of all those."""
    drafts = [Draft([TRUE])]
    while len(drafts) < size // 10:
        drafts.append(Draft([TRUE], after=drafts[-1]))
    fan = [Draft([TRUE], after=drafts[-1]) for _ in range(size - len(drafts) - 1)]
    drafts += [*fan, Draft([TRUE], after=fan)]
    for start in range(0, size, _BATCH):
        jobs = client.submit_many(drafts[start : start + _BATCH])
    return jobs[-1]


def _measure(submit: Callable[[Client, int], Job], size: int) -> tuple[float, int, float]:
    forking = multiprocessing.get_context("fork")
    stop, longest = forking.Event(), forking.Value("d", 0.0)
    with servers.personal() as server, server.client() as client:
        client.submit([TRUE]).wait()
        bystander = forking.Process(target=_keep_asking, args=(server, stop, longest))
        bystander.start()
        try:
            start = time.perf_counter()
            state = submit(client, size).wait().state
            taken = time.perf_counter() - start
        finally:
            stop.set()
            bystander.join()
        if state != "succeeded":
            raise RuntimeError(f"the jobs {state}")
        return taken, peak_memory(server.process("broker")), longest.value


def _keep_asking(server: Server, stop: Event, longest: Synchronized) -> None:
    with server.client() as client:
        while not stop.wait(_ASK_SECONDS):
            longest.value = max(longest.value, seconds(client.job(1).info))
