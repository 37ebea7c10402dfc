"""The array and the chain of `throughput` on a root agent, with isolation off and on."""

import os
from functools import partial

from benchmarks import peers
from benchmarks.peers import Peer
from benchmarks.throughput import CONFIG, ROUNDS, array, as_another_user, chain, compare


def run() -> None:
    if os.geteuid():
        print("This part needs root.")
        return
    queues = [
        next(peers.installed()),
        _taskq("isolation off", f"{CONFIG}isolation = false\n"),
        _taskq("isolation on", CONFIG),
        _taskq("isolation on, each job with `--mem`", CONFIG, mem="1G"),
    ]
    compare(queues, ROUNDS)


def _taskq(name: str, config: str, mem: str | None = None) -> Peer:
    in_array, in_chain = (
        partial(as_another_user, partial(workload, mem=mem), config=config)
        for workload in (array, chain)
    )
    return Peer(name, in_array, in_chain)
