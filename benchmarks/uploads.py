"""`taskq submit --upload` of a tree that the head lacks, and then of the same tree again."""

import os
from functools import partial

from benchmarks import servers
from benchmarks.measuring import quietly, seconds, table
from benchmarks.peers import TRUE
from benchmarks.servers import Server

TREES = {"10,000 files of 4 kB": (10_000, 4_000), "one of 500 MB": (1, 500 * 10**6)}


def run() -> None:
    with servers.personal() as server:
        rows = [[name, *_twice(server, *tree)] for name, tree in TREES.items()]
    table(["tree", "first submit", "then to its end", "second submit", "then to its end"], rows)


def _twice(server: Server, files: int, size: int) -> list[str]:
    with servers.scratch() as tree:
        quietly("git", "init", tree)
        for number in range(files):
            (tree / str(number)).write_bytes(os.urandom(size))
        steps = [("submit", "--upload", "--cwd", str(tree), TRUE), ("wait", "last")] * 2
        return [f"{seconds(partial(server.taskq, *step)):.1f} s" for step in steps]
