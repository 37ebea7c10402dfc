"""`taskq port`."""

from typing import Annotated

import typer

from taskq.ports import parse_ports
from taskq.text import note
from taskq_cli.outcomes import describe
from taskq_cli.output import print_json, print_result
from taskq_cli.parameters import JobId, Json, Rank, open_client
from taskq_protocol.errors import InvalidInput, Refused


def port(
    ctx: typer.Context,
    id: JobId,
    ports: Annotated[
        str | None,
        typer.Argument(
            metavar="[LOCAL:]REMOTE",
            help="The job's port, or else a service's own; and the one here.",
        ),
    ] = None,
    rank: Rank = 0,
    json: Json = False,
) -> None:
    """Forward a job's port to this machine, until Ctrl-C or the job's end.

    It waits for the job to start, and prints the address, which only you can use.
    """
    local, remote = (None, None) if ports is None else parse_ports(ports)
    job = open_client(ctx).job(id)
    info = job.info()
    if remote is None and not info.service:
        raise InvalidInput(
            f"job {job.id} is not a service, so its port is unknown",
            f"give it, as in `taskq port {job.id} 8888`",
        )
    if info.state == "pending" and not info.task_counts:
        note(f"waiting for job {job.id} to start")
        job.wait_to_start()
    if not (remote := remote or job.info().service_port):
        raise Refused(f"job {job.id} is not serving", f"see `taskq show {job.id}`")
    with job.forward(remote, local=local, rank=rank) as forwarded:
        if local is None and forwarded.port != remote:
            note(f"port {remote} is not free here, or a job may need it")
        if json:
            print_json({"url": forwarded.url, "port": forwarded.port, "remote_port": remote})
        else:
            print_result(forwarded.url, flush=True)
        note(describe(job.wait()))
