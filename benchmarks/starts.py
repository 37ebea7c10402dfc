"""The CPU time of each kind of process, from its start to its end, with next to nothing to do."""

import os
import socket
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import servers
from benchmarks.measuring import table, until
from benchmarks.peers import TRUE
from taskq_agent.relays.calls import Cancel, Request, Response
from taskq_agent.relays.definition import Definition
from taskq_protocol.host.spawning import own_command
from taskq_protocol.messages.relays import RelaySpec
from taskq_protocol.wire.codec import pack, unpack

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
        "probe that reads a driver": partial(_child, "gpus.nvml"),
        "probe on this machine": partial(_child, "gpus.driver"),
        "trial": partial(
            _child, "local.health.trial", str(folder), str(folder), "", "[]", "routine"
        ),
        "reader": partial(_child, "local.reader", *account),
        "worker for Slurm": partial(_worker, account),
    }


def _command(server: servers.Server, words: str) -> float:
    return _cost(_start(server, *words.split()))


def _worker(account: list[str]) -> float:
    """It loads its backend at the first call. This one runs no command, and could find none."""
    spec = RelaySpec(name="hpc", kind="slurm", environment={"PATH": "/nonexistent"})
    with tempfile.TemporaryFile() as file:
        request = Request(Definition(id="0", owner=None, spec=spec), Cancel([]))
        os.pwrite(file.fileno(), pack(request), 0)
        cost = _child("relays.worker", "", *account, call=file.fileno())
        file.seek(0)
        assert unpack(file.read(), Response) == Response()
        return cost


def _child(module: str, *arguments: str, call: int | None = None) -> float:
    """Of an agent that has no other work for it."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with ours, theirs:
        if call is not None:
            socket.send_fds(ours, [b"call"], [call])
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
