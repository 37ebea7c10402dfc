"""`taskq wait`."""

import sys
from typing import Annotated

import typer

from taskq.text import tell
from taskq_cli.outcomes import describe, tally
from taskq_cli.output import print_json
from taskq_cli.parameters import JobIds, Json, open_client


def wait(
    ctx: typer.Context,
    ids: JobIds,
    timeout: Annotated[
        str | None,
        typer.Option("--timeout", metavar="DURATION", help="Give up after this long: 90s, 2h."),
    ] = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end.

    The exit code is 0 if all succeeded, 1 if any did not, and 124 if --timeout ran out.
    """
    client = open_client(ctx)
    if sys.stderr.isatty():
        from taskq_cli.drawing.progress import progress_bar

        with progress_bar() as show_progress:
            waited = client.wait(ids, timeout, progress=show_progress)
    else:
        waited = client.wait(ids, timeout)
    if json:
        print_json(waited)
    for job in waited.unsuccessful:
        tell("error", describe(job))
    counts = waited.counts
    if counts.succeeded < counts.total:
        if counts.total > 1:
            tell("note", tally(counts))
        raise typer.Exit(1)
