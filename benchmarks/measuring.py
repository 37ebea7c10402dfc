"""Clocks, memory and tables."""

import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path

import psutil

MB = 1e6


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def medians(actions: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The actions take turns, so that a slow spell of the machine falls on all alike."""
    times = [[seconds(action) for action in actions.values()] for _ in range(rounds)]
    return dict(zip(actions, map(statistics.median, zip(*times, strict=True)), strict=True))


def cpu_seconds(process: psutil.Process) -> float:
    """From the scheduler's own nanoseconds, since clock ticks are too coarse for an idle daemon."""
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def peak_memory(process: psutil.Process) -> int:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024


def quietly(*command: str | Path, **options: object) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def until(condition: Callable[[], object], patience: float = 120, pause: float = 0.005) -> None:
    deadline = time.monotonic() + patience
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the benchmark is stuck")
        time.sleep(pause)


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([heading, ["---"] * len(heading)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(flush=True)
