"""`taskq logs`."""

from typing import Annotated

import typer

from taskq.text import note
from taskq_cli.outcomes import describe
from taskq_cli.output import write_log
from taskq_cli.parameters import JobId, open_client


def logs(
    ctx: typer.Context,
    id: JobId,
    follow: Annotated[
        bool, typer.Option("-f", "--follow", help="Go on until the job ends.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option("-n", "--tail", metavar="N", help="Only the last N lines.")
    ] = None,
    attempt: Annotated[
        int | None, typer.Option("--attempt", metavar="K", help="This attempt, not the latest.")
    ] = None,
    rank: Annotated[
        int | None, typer.Option("--rank", metavar="K", help="This node of the job; 0 by default.")
    ] = None,
) -> None:
    """Print what a job wrote to stdout and stderr.

    For an array, it prints the log of each task in turn.
    """
    job = open_client(ctx).job(id)
    written = write_log(job.stream_logs(follow=follow, tail=tail, attempt=attempt, rank=rank or 0))
    info = job.info() if rank is None or not written else None
    if info and not written and tail != 0 and info.state not in ("running", "succeeded"):
        note(f"the log is empty; {describe(info)}")
    if info and rank is None and info.nodes > 1:
        note(f"this is rank 0 of {info.nodes}; see the others with --rank")
