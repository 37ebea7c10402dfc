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
) -> None:
    """Print what a job wrote to stdout and stderr.

    For an array, it prints the log of each task in turn.
    """
    job = open_client(ctx).job(id)
    if not write_log(job.stream_logs(follow=follow, tail=tail, attempt=attempt)) and tail != 0:
        info = job.info()
        if info.state not in ("running", "succeeded"):
            note(f"the log is empty; {describe(info)}")
