"""The CPU time of each kind of process, from its start to its end, with next to nothing to do."""

import os
import socket
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.measuring import table, until
from benchmarks.peers import TRUE
from taskq_protocol.host.spawning import own_command

ROUNDS = 11

_COMMANDS = (
    f"submit {TRUE}",
    "status 1",
    "list",
    "--slurm squeue",
    "--slurm sacct -j 1",
    f"--slurm sbatch -o /dev/null --wrap {TRUE}",
)


def run() -> None:
    with servers.personal("[agent]\nallow_root = true\n") as server:
        server.taskq("run", TRUE)
        kinds = {f"`taskq {each}`": partial(_command, server, each) for each in _COMMANDS}
        kinds |= _children(server.folder)
        rounds = [
            {name: cost() for name, cost in kinds.items()} | _daemons() for _ in range(ROUNDS)
        ]
    costs = {name: [1000 * each[name] for each in rounds] for name in rounds[0]}
    table(
        ["process", "CPU, median", "least"],
        [
            [name, f"{statistics.median(ms):.0f} ms", f"{min(ms):.0f} ms"]
            for name, ms in costs.items()
        ],
    )


def _children(folder: Path) -> dict[str, Callable[[], float]]:
    account = ["me", str(os.geteuid()), str(os.getegid()), str(folder)]
    return {
        "keeper": partial(_child, "local.keeper", "", *account),
        "probe, with a driver": partial(_child, "gpus.nvml"),
        "probe, with none": partial(_child, "gpus.driver"),
        "trial": partial(
            _child, "local.health.trial", str(folder), str(folder), "", "[]", "routine"
        ),
        "reader": partial(_child, "local.reader", *account),
        "worker": partial(_child, "relays.worker", "", *account),
    }


def _command(server: servers.Server, words: str) -> float:
    return _cost(_start(server, *words.split()))


def _child(module: str, *arguments: str) -> float:
    """Of an agent that has no work for it."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        ours.shutdown(socket.SHUT_WR)
        return _cost(
            subprocess.Popen(own_command(f"taskq_agent.{module}", *arguments), stdin=theirs)
        )


def _daemons() -> dict[str, float]:
    """They are stopped once the node is up."""
    with servers.scratch() as folder:
        server = servers.Server(folder)
        server.home.marker("managed").touch()
        broker, agent = _start(server, "broker"), _start(server, "agent")
        try:
            until(server.home.broker_socket.exists)
            with server.client() as client:
                until(client.nodes, pause=0.1)
        finally:
            agent.terminate()
            broker.terminate()
        return {"broker": _cost(broker), "agent, with the children that ended": _cost(agent)}


def _start(server: servers.Server, *arguments: str) -> subprocess.Popen[bytes]:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen([servers.TASKQ, *arguments], env=server.env, cwd=server.folder, **quiet)


def _cost(process: subprocess.Popen[bytes]) -> float:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_utime + usage.ru_stime
