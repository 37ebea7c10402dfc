"""`python -m taskq.dask.worker NAME`: a worker's job. It lasts only as long as its scheduler."""

import asyncio
import multiprocessing
import os
import socket
import sys
from contextlib import suppress
from typing import Any, NoReturn

import dask
from distributed import Nanny, Security
from distributed.comm.addressing import get_address_host_port
from distributed.comm.core import Comm, connect
from distributed.core import Status, send_recv
from distributed.system import MEMORY_LIMIT

from taskq.dask.briefing import VARIABLE, Briefing
from taskq.text import tell

_FIRST_TRY_SECONDS = 1.0
_CONNECT_SECONDS = 60.0
_PING_SECONDS = 1.0
# The scheduler shares a process with the user's code, which may keep it from answering for long.
_SILENCE_SECONDS = 300.0


async def work(name: str, briefing: Briefing) -> NoReturn:
    security = Security(**briefing.security)
    try:
        lifeline = await _connect(briefing.scheduler, security)
    except OSError as error:
        tell("error", f"cannot reach the Dask scheduler at {briefing.scheduler}: {error}")
        tell("hint", "if the cluster is still open, give it a `host` that this machine can reach")
        _exit(1)

    # A daemon process can have no children, and PyTorch's data loaders need them.
    dask.config.set({"distributed.worker.daemon": False})
    defaults: dict[str, Any] = {"memory_limit": MEMORY_LIMIT, "dashboard_address": "127.0.0.1:0"}
    nanny = Nanny(briefing.scheduler, name=name, security=security, **defaults | briefing.options)
    watchdog = asyncio.create_task(_exit_with_scheduler(lifeline))
    await nanny
    await nanny.finished()
    watchdog.cancel()
    _exit(int(nanny.status == Status.failed))


async def _connect(address: str, security: Security) -> Comm:
    arguments = security.get_connection_args("worker")
    comm: Comm
    try:
        comm = await connect(address, _FIRST_TRY_SECONDS, **arguments)
    except OSError:
        # Dask would go on trying even a closed port, and meanwhile the GPUs are held.
        socket.create_connection(get_address_host_port(address), _CONNECT_SECONDS).close()
        comm = await connect(address, _CONNECT_SECONDS, **arguments)
    return comm


async def _exit_with_scheduler(lifeline: Comm) -> NoReturn:
    with suppress(OSError):
        while True:
            await asyncio.wait_for(send_recv(lifeline, op="echo"), _SILENCE_SECONDS)
            await asyncio.sleep(_PING_SECONDS)
    tell("note", "the Dask scheduler has gone")
    _exit(0)


def _exit(code: int) -> NoReturn:
    """An orderly exit would wait for the task that is running, whose result no one can fetch."""
    for child in multiprocessing.active_children():
        child.kill()
    os._exit(code)


if __name__ == "__main__":
    if len(sys.argv) != 2 or VARIABLE not in os.environ:
        sys.exit("error: only a TaskqCluster can start this worker")
    asyncio.run(work(sys.argv[1], Briefing.decode(os.environ.pop(VARIABLE))))
