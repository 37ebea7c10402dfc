"""A worker's job, as Dask's SpecCluster and our own scaling see it."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from distributed.deploy.spec import ProcessInterface

from taskq.dask.kinds import Kind
from taskq.job import Job
from taskq_protocol.errors import TaskqError

T = TypeVar("T")

log = logging.getLogger("taskq.dask")

_LONGEST_BACK_OFF_SECONDS = 300


@dataclass
class WorkerJob:
    job: Job
    kind: Kind
    arrived: bool = False  # its worker has reached the scheduler
    dismissed: bool = False


class WorkerProcess(ProcessInterface):
    """The cluster submits jobs itself, many in one request. SpecCluster closes a lost worker's."""

    def __init__(self, scheduler: str, name: str, worker: WorkerJob) -> None:
        super().__init__()
        self._worker = worker

    async def close(self) -> None:
        if not self._worker.dismissed:
            try:
                await off_the_loop(self._worker.job.cancel)
            except TaskqError as error:
                log.warning("cannot cancel job %s: %s", self._worker.job, error)
        await super().close()


class BackOff:
    """Keeps a spec whose workers cannot start from filling the queue with failures."""

    def __init__(self) -> None:
        self._seconds = 1
        self._until = 0.0

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._until

    def fail(self) -> None:
        if self.is_over:  # workers that fail together count once
            self._seconds = min(2 * self._seconds, _LONGEST_BACK_OFF_SECONDS)
            self._until = time.monotonic() + self._seconds

    def succeed(self) -> None:
        self._seconds, self._until = 1, 0.0


async def off_the_loop(call: Callable[[], T]) -> T:
    """Makes a call to the broker without holding up Dask's scheduler."""
    try:
        outcome = asyncio.get_running_loop().run_in_executor(None, call)
    except RuntimeError:  # Python is exiting, and starts no more threads
        return call()
    return await outcome
