"""A job that only holds its nodes, for as long as the salloc or srun that made it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from taskq import Client, Job, WaitTimeout
from taskq.guard import Guard
from taskq.submit.foreign_variables import foreign_names
from taskq_cli.slurm.errors import Failure
from taskq_cli.slurm.steps.finding import by_the_broker
from taskq_cli.slurm.steps.options import Settings
from taskq_cli.slurm.submitting import slurms_errors
from taskq_protocol.errors import TaskqError
from taskq_protocol.messages.batch import Maker
from taskq_protocol.messages.reasons import WaitReason
from taskq_protocol.messages.steps import Describe, Description, Release
from taskq_protocol.wire.streams import Stream

_FAILED = "Unable to allocate resources"
_GLANCE_SECONDS = 0.5
_ENDING_SECONDS = 30.0


class Allocation(NamedTuple):
    client: Client
    job: Job
    guard: Guard
    waited: bool

    @property
    def number(self) -> int:
        return int(self.job.id)

    def call(self) -> Stream:
        return by_the_broker(self.client, self.job.id)

    def variables(self, own: dict[str, str]) -> dict[str, str]:
        """`own`, with the job's in the place of any other job's."""
        with self.call() as stream:
            stream.send(Describe(self.number))
            given = stream.expect(Description).variables
        stale = foreign_names(own) if "SLURM_JOB_ID" in own else set()
        stale = {name for name in stale if name.startswith("SLURM")}
        return {name: it for name, it in own.items() if name not in stale} | given

    def release(self, code: int) -> None:
        with suppress(TaskqError):  # then the guard cancels it
            with self.call() as stream:
                stream.send(Release(self.number, code))
                stream.receive()
            self.await_end()

    def await_end(self) -> None:
        """Or the guard's cancel could overtake its result."""
        with suppress(TaskqError):
            self.job.wait(_ENDING_SECONDS)
            self.guard.dismiss()


@contextmanager
def allocated(
    options: Settings,
    command: list[str],
    made_by: Maker,
    patience: float | None,
    on_waiting: Callable[[str], None],
    *,
    quiet: bool = False,
    on_terminal: bool = False,
) -> Iterator[Allocation]:
    """It is cancelled when the block ends, or this process does, unless it is over by then."""
    name = "interactive" if made_by == "salloc" else None  # by which Lightning knows it
    with Client() as client:
        with slurms_errors(_FAILED):
            request = client.slurm.request(options, command, made_by=made_by, name=name)
        if on_terminal and request.spec.batch:  # by which the broker knows it for a shell
            request.spec.batch.options["pty"] = "true"
        with Guard(client.route) as guard:
            with slurms_errors(_FAILED):
                job = client.slurm.submit(request, quiet=quiet or "quiet" in options)
            guard.watch([job.id])
            yield Allocation(client, job, guard, _await_turn(job, patience, on_waiting))


def _await_turn(job: Job, patience: float | None, on_waiting: Callable[[str], None]) -> bool:
    """Returns whether it had to wait for others."""
    began, waited = time.monotonic(), False
    while (info := job.info()).state == "pending":
        if info.reason != WaitReason.STARTING:
            if patience is not None and time.monotonic() >= began + patience:
                raise Failure(f"{_FAILED}: Requested nodes are busy")
            if not waited:
                waited = True
                on_waiting(job.id)
        with suppress(WaitTimeout):
            job.wait_to_start(None if waited and patience is None else _GLANCE_SECONDS)
    if info.ended:
        why = f": {info.message}" if info.message else ""
        raise Failure(f"Job allocation {job.id} has been revoked{why}")
    return waited
