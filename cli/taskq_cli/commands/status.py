"""`taskq status`."""

import typer

from taskq_cli.output import print_json
from taskq_cli.parameters import JobId, Json, open_client


def status(ctx: typer.Context, id: JobId, json: Json = False) -> None:
    """Print a job's state, as one word.

    It is pending, running, succeeded, failed or cancelled. The exit code is 0 for all five.
    """
    job = open_client(ctx).job(id).info()
    if json:
        print_json({"id": job.id, "state": job.state, "reason": job.reason, "message": job.message})
    else:
        print(job.state)
