"""The other queues, each on two slots. One that is not installed is left out."""

import importlib.util
import json
import multiprocessing
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import quietly, seconds, until
from benchmarks.servers import scratch

TRUE = "/bin/true"
SLOTS = 2


class Peer(NamedTuple):
    """Each function takes a number of jobs, and returns the seconds that they took.

    An array is timed from its first submit. A chain is timed from the release of its head.
    """

    name: str
    array: Callable[[int], float]
    chain: Callable[[int], float]
    most: tuple[int, int] | None = None  # jobs in an array and a chain, for a slow queue


def installed() -> Iterator[Peer]:
    yield Peer("xargs (no queue)", lambda n: _xargs(n, SLOTS), lambda n: _xargs(n, 1))
    if shutil.which("tsp"):
        yield Peer("task-spooler", _spooler_array, _spooler_chain)
    if importlib.util.find_spec("hyperqueue"):
        yield Peer(
            "HyperQueue",
            lambda n: _hyperqueue(n, False),
            lambda n: _hyperqueue(n, True),
            (2000, 100),
        )
    if shutil.which("pueued"):
        yield Peer("pueue", lambda n: _pueue(n, False), lambda n: _pueue(n, True), (40, 20))
    if shutil.which("sbatch") and "SLURM_CONF" in os.environ:
        yield Peer("Slurm", _slurm_array, _slurm_chain, (20, 10))


def _xargs(count: int, slots: int) -> float:
    return seconds(lambda: quietly("xargs", "-n1", f"-P{slots}", TRUE, input="x\n" * count))


@contextmanager
def spooler() -> Iterator[Callable[[str], str]]:
    """Runs shell text against a task-spooler of its own."""
    with scratch() as folder:
        settings = {"TS_SOCKET": f"{folder}/socket", "TMPDIR": str(folder), "TS_SLOTS": str(SLOTS)}
        env = {**os.environ, **settings}

        def shell(text: str) -> str:
            # Its waiting clients keep a pipe open, so the output goes through a file.
            with open(folder / "output", "w+") as output:
                subprocess.run(["sh", "-ec", text], env=env, cwd=folder, stdout=output, check=True)
                output.seek(0)
                return output.read()

        shell("tsp -l")
        try:
            yield shell
        finally:
            shell("tsp -K")


def repeat(count: int, text: str) -> str:
    return f"for _ in $(seq {count}); do {text}; done"


def _spooler_array(count: int) -> float:
    with spooler() as shell:
        return seconds(lambda: shell(f"{repeat(count, f'tsp {TRUE}')}; tsp -w"))


def _spooler_chain(count: int) -> float:
    with spooler() as shell:
        shell(f"mkfifo gate; tsp cat gate; {repeat(count, f'tsp -d {TRUE}')}")
        return seconds(lambda: shell("echo >gate; tsp -w"))


def _hyperqueue(count: int, chained: bool) -> float:
    """In a process of its own, which takes its threads with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(_embedded_hyperqueue, count, chained).result()


def _embedded_hyperqueue(count: int, chained: bool) -> float:
    from hyperqueue import Job
    from hyperqueue.cluster import LocalCluster, WorkerConfig

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    with scratch() as folder, LocalCluster(str(folder), WorkerConfig(cores=SLOTS)) as cluster:
        client, job, before = cluster.client(), Job(default_workdir=folder), []
        for _ in range(count):
            task = job.program([TRUE], deps=before)
            before = [task] if chained else []
        start = time.time()
        client.wait_for_jobs([client.submit(job)])
        # Its wait polls once a second, so the last job's log gives the end.
        return max(log.stat().st_mtime for log in folder.rglob("*.stdout")) - start


def _pueue(count: int, chained: bool) -> float:
    with scratch() as folder:
        places = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR")
        env = {**os.environ, **dict.fromkeys(places, str(folder))}
        daemon = subprocess.Popen(["pueued"], env=env, stdout=subprocess.DEVNULL)

        def pueue(*arguments: str) -> str:
            return quietly("pueue", *arguments, env=env)

        try:
            until(lambda: list(Path(folder).rglob("*.socket")))
            pueue("parallel", str(SLOTS))
            pueue("pause")
            for number in range(count):
                pueue(
                    "add", *(["--after", str(number - 1)] if chained and number else []), "--", TRUE
                )
            start = time.perf_counter()
            pueue("start")
            while not all(
                "Done" in task["status"]
                for task in json.loads(pueue("status", "--json"))["tasks"].values()
            ):
                time.sleep(0.1)
            return time.perf_counter() - start
        finally:
            daemon.terminate()
            daemon.wait()


def _sbatch(folder: Path, *options: str) -> str:
    cpus = int(quietly("sinfo", "-h", "-N", "-o", "%c").split()[0])
    slot = [f"--cpus-per-task={max(1, cpus // SLOTS)}", "--mem=10"]
    return quietly("sbatch", "--parsable", *slot, *options, "--wrap", TRUE, cwd=folder).strip()


def _slurm_drained() -> None:
    while quietly("squeue", "-h", "--me"):
        time.sleep(0.1)


def _slurm_array(count: int) -> float:
    with scratch() as folder:
        return seconds(lambda: (_sbatch(folder, f"--array=1-{count}"), _slurm_drained()))


def _slurm_chain(count: int) -> float:
    with scratch() as folder:
        last = head = _sbatch(folder, "--hold")
        for _ in range(count - 1):
            last = _sbatch(folder, f"--dependency=afterok:{last}")
        return seconds(lambda: (quietly("scontrol", "release", head), _slurm_drained()))
