"""Finding and ending the processes that a test started, and no others.

The test process adopts orphans, so all that it starts stays among its descendants.
"""

import os
from contextlib import suppress

import psutil

from taskq_protocol.host.spawning import adopt_orphans
from tests.harness.waiting import eventually

__all__ = ["adopt_orphans", "alive", "descendants", "end", "end_descendants", "spared"]

spared = set()  # the pids of the harness's own processes, which serve many tests
spared_families = set()  # likewise, with their children


def alive(process):
    """Whether a psutil process still runs. A zombie does not."""
    try:
        if not process.is_running():
            return False
        # A process whose main thread has gone keeps its files and locks until the last one has.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def descendants(name=None, *, of=None):
    """The live processes below this one, or below `of`; with `name`, only those called so."""
    found = []
    for process in (of or psutil.Process()).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if not _is_spared(process) and alive(process) and name in (None, process.name()):
                found.append(process)
    return found


def _is_spared(process):
    return process.pid in spared or not spared_families.isdisjoint((process.pid, process.ppid()))


def end(*processes):
    """SIGKILL, returning once they are gone."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: not any(map(alive, processes)))


def end_descendants():
    while left := descendants():
        end(*left)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
