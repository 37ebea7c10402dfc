"""Forks that run our own code, and never return to their parent's. Keepers use this."""

import ctypes
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress

from taskq_agent.local.json_line import JsonLine
from taskq_protocol.host.proc import stat_fields
from taskq_protocol.host.spawning import close_all_but, set_process_name

# What a child does to itself first, such as entering the job's cgroup.
Adjustments = Sequence[Callable[[], object]]

_ARGUMENTS_FIELD = 45  # of /proc/PID/stat, after the name


def fork(run: Callable[[], int | None]) -> int:
    """Returns the pid of a fork that exits with what `run` returns, or with 1 if it raises."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        status = run() or 0
    finally:
        os._exit(status)


def fork_inside(
    name: str, adjustments: Adjustments, kept: Iterable[int], run: Callable[[], int]
) -> int:
    """The fork has no descriptor of the keeper's but those `kept`, and so no lock on a GPU."""

    def settle_and_run() -> int:
        rename_fork(name)
        for adjust in adjustments:
            adjust()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        close_all_but(0, 1, 2, *kept)
        return run()

    return fork(settle_and_run)


def fork_with_line(
    name: str, adjustments: Adjustments, kept: Iterable[int], run: Callable[[JsonLine], int]
) -> tuple[int, JsonLine]:
    """As `fork_inside`. `run` gets one end of a line, and the caller the other."""
    ours, theirs = JsonLine.pair()
    with closing(theirs):
        try:
            pid = fork_inside(name, adjustments, [theirs.fileno(), *kept], lambda: run(theirs))
        except OSError:
            ours.close()
            raise
    return pid, ours


def rename_fork(name: str) -> None:
    """Its arguments too, or `pkill -f taskq` would take it with the keeper, and harm the job."""
    set_process_name(name)
    with suppress(OSError, ValueError):
        start, end = map(int, stat_fields()[_ARGUMENTS_FIELD:][:2])
        if end - start > len(name):
            ctypes.memmove(start, name.encode().ljust(end - start, b"\0"), end - start)
