"""Finding the job that srun is to start a step in, and the ways to it."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress

from taskq import Client
from taskq.connection import Connection
from taskq.streams import open_stream
from taskq_cli.slurm.errors import Failure, say
from taskq_protocol.errors import Refused
from taskq_protocol.host.proc import first_variables, parent_of
from taskq_protocol.slurm.allocations import BATCH_JOB
from taskq_protocol.values.job_variables import ATTEMPT_KEY
from taskq_protocol.wire.steps import call_here
from taskq_protocol.wire.streams import Stream

_PATIENCE_SECONDS = 30.0


def enclosing_job(variables: dict[str, str]) -> str | None:
    """The id that its variables name."""
    id = variables.get("SLURM_JOB_ID") or variables.get("SLURM_JOBID")
    # Real Slurm's id may well be that of some job of taskq's too.
    if id and "SLURM_JOB_NODELIST" in variables and not _inherited(BATCH_JOB, variables):
        raise Failure(f"job {id} is one of real Slurm's, and this srun is taskq's")
    return id


def ways_to(job: int, variables: dict[str, str]) -> Iterator[tuple[Stream, bool]]:
    """First the one that needs no daemon. With each, whether the nodes have another home folder."""
    if (key := _inherited(ATTEMPT_KEY, variables)) and (stream := call_here(key)):
        yield stream, False
    try:
        with Client() as client:
            is_away = client.away_home is not None
            stream = by_a_tether(client, str(job))
    except Refused as refusal:
        raise Failure(f"Unable to confirm allocation for job {job}: {refusal.message}") from None
    yield stream, is_away


def by_the_broker(client: Client, job: str) -> Stream:
    """For one question and its answer."""
    with _connected(client) as connection:
        return open_stream(connection, job, 0, "step")


def by_a_tether(client: Client, job: str) -> Stream:
    """For a step."""
    from taskq_cli.slurm.steps.tethering import tethered  # an srun within its job needs none

    with _connected(client) as connection:
        return tethered(connection, job)


def _connected(client: Client) -> closing[Connection]:
    return closing(Connection(client.route, timeout=_PATIENCE_SECONDS, notify=say))


def _inherited(name: str, variables: dict[str, str]) -> str | None:
    """Ours, or that of the nearest process above us, since some callers pass on only a few."""
    pid = os.getpid()
    with suppress(OSError):
        while name not in variables:
            pid = parent_of(pid)
            variables = first_variables(pid)
    return variables.get(name)
