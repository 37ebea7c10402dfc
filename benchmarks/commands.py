"""What one command costs as a whole process, and how fast single submits can follow each other."""

import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import peers, servers
from benchmarks.measuring import medians, quietly, seconds, table
from benchmarks.peers import TRUE

ROUNDS, SUBMITS, SUBMIT_ROUNDS = 60, 500, 5

_IMPORTS = "import typer, msgpack, msgspec"
_ONE_FILE = Path(__file__).parents[1] / "dist" / "taskq"


def run() -> None:
    with servers.personal() as server:
        server.taskq("run", TRUE)
        times = medians(
            {
                f'python -c "{_IMPORTS}"': lambda: quietly(sys.executable, "-c", _IMPORTS),
                "taskq submit": lambda: server.taskq("submit", TRUE),
                "taskq status": lambda: server.taskq("status", "1"),
                **(_from_one_file(server) if _ONE_FILE.exists() else {}),
            },
            ROUNDS,
        )
    floor = next(iter(times.values()))
    rows = [[f"`{name}`", f"{1000 * t:.0f} ms", f"{t / floor:.2f}"] for name, t in times.items()]
    table(["whole process", "time", "of the imports alone"], rows)

    ways = {"taskq, through Client": _client_submits}
    if shutil.which("tsp"):
        ways["task-spooler"] = _spooler_submits
    cases = [(name, running) for name in ways for running in (False, True)]
    rounds = [
        [SUBMITS / ways[name](running) for name, running in cases] for _ in range(SUBMIT_ROUNDS)
    ]
    rates = dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    table(
        ["submits a second", "behind full slots", "while they run"],
        [[name, f"{rates[name, False]:,.0f}", f"{rates[name, True]:,.0f}"] for name in ways],
    )


def _from_one_file(server: servers.Server) -> dict[str, Callable[[], object]]:
    env = server.env | {"TASKQ_UNPACK_DIR": str(server.folder)}
    first = seconds(lambda: quietly(_ONE_FILE, "status", "1", env=env))
    print(f"The one file's first start, which unpacks it, took {first:.1f} s.\n")
    return {
        "dist/taskq submit": lambda: quietly(_ONE_FILE, "submit", TRUE, env=env),
        "dist/taskq status": lambda: quietly(_ONE_FILE, "status", "1", env=env),
    }


def _client_submits(running: bool) -> float:
    with servers.personal("[agent]\ncpus = 2\n") as server, server.client() as client:
        client.submit([TRUE]).wait()
        if not running:
            client.submit(["sleep", "600"], cpus=2)
        taken = seconds(lambda: [client.submit([TRUE]) for _ in range(SUBMITS)])
        client.wait(client.cancel_all().ids)
        return taken


def _spooler_submits(running: bool) -> float:
    with peers.spooler() as shell:
        if not running:
            shell("mkfifo gate; tsp -N 2 cat gate")
        taken = seconds(lambda: shell(peers.repeat(SUBMITS, f"tsp {TRUE}")))
        shell("tsp -w" if running else "echo >gate; tsp -w")
        return taken
