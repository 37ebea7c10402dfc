"""`taskq wait`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from taskq import InvalidInput, JobInfo, Waited
from taskq.text import note, tell
from taskq_cli.outcomes import describe, tally
from taskq_cli.output import print_json
from taskq_cli.parameters import Json, job_ids, open_client, refuse_together


def wait(
    ctx: typer.Context,
    ids: Annotated[list[str] | None, job_ids] = None,
    all: Annotated[
        bool, typer.Option("--all", help="Your unfinished jobs, and any that just ended.")
    ] = False,
    any: Annotated[
        bool, typer.Option("--any", help="Only until one has ended, and print its id.")
    ] = False,
    timeout: Annotated[
        str | None,
        typer.Option("--timeout", metavar="DURATION", help="Give up after this long: 90s, 2h."),
    ] = None,
    json: Json = False,
) -> None:
    """Wait for jobs to end.

    The exit code is 0 if all succeeded, 1 if any did not, and 124 if --timeout ran out. An
    --after-fail job that was never needed is no failure.
    """
    refuse_together(all=all, ids=ids)
    if not (ids or all):
        raise InvalidInput("ID is missing", "give ids, `last` or --all")
    client = open_client(ctx)
    if any:
        _report_first(client.wait_any(ids or None, timeout), json)
        return
    wait_for = partial(client.wait, ids) if ids else partial(client.wait_all, for_shell=True)
    waited = _with_progress(partial(wait_for, timeout))
    if json:
        print_json(waited)
    for job in waited.unsuccessful:
        tell("error", describe(job))
    counts = waited.counts
    if all and not counts.total:
        note("you have no unfinished job to wait for")
    if counts.succeeded + waited.unneeded < counts.total:
        if counts.total > 1:
            note(tally(counts))
        raise typer.Exit(1)


def _with_progress(wait: Callable[..., Waited]) -> Waited:
    if not sys.stderr.isatty():
        return wait()
    from taskq_cli.drawing.progress import progress_bar

    with progress_bar() as show_progress:
        return wait(progress=show_progress)


def _report_first(job: JobInfo, json: bool) -> None:
    if json:
        print_json(job)
    else:
        print(job.id, flush=True)
    if job.state != "succeeded" and not job.unneeded:
        tell("error", describe(job))
        raise typer.Exit(1)
