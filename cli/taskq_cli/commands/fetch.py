"""`taskq fetch`."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated

import typer

from taskq import Fetched
from taskq.fetching.receiver import Progress
from taskq.text import tell
from taskq_cli.leaving import leave_at_signals
from taskq_cli.output import print_json, print_result
from taskq_cli.parameters import JobId, Json, Rank, open_client
from taskq_protocol.values.units import counted, format_size


def fetch(
    ctx: typer.Context,
    id: JobId,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...", help="Files, folders or quoted patterns, in its folder."
        ),
    ] = None,
    to: Annotated[
        str, typer.Option("--to", metavar="DIR", help="Put them here; by default, in this folder.")
    ] = ".",
    rank: Rank = 0,
    json: Json = False,
) -> None:
    """Bring back what a job wrote, while it runs or afterwards.

    Nothing is written outside DIR, or over a newer file. The exit code is 1 if a file did not come.
    """
    leave_at_signals()
    job = open_client(ctx).job(id)
    with _progress() as progress:
        fetched = job.fetch(paths, to=to, rank=rank, progress=progress)
    if json:
        print_json(fetched)
    else:
        print_result(_summary(fetched), flush=True)
    if fetched.failed:
        tell("error", f"{counted(len(fetched.failed), 'path')} could not be fetched")
        raise typer.Exit(1)


def _progress() -> AbstractContextManager[Progress | None]:
    if not sys.stderr.isatty():
        return nullcontext()
    from taskq_cli.drawing.transfer_bar import transfer_bar

    return transfer_bar()


def _summary(fetched: Fetched) -> str:
    what = f"{counted(fetched.files, 'file')} ({format_size(fetched.size)})"
    line = f"fetched {what if fetched.files else 'nothing'} into {fetched.folder}"
    return f"{line}; {fetched.unchanged:,} unchanged" if fetched.unchanged else line
