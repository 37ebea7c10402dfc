"""The commands that give jobs other options: update, retry and resubmit."""

from functools import partial
from typing import Annotated, Any

import typer

from taskq.submit.options import options_of
from taskq_cli.commands.changes import Force, report_changed
from taskq_cli.commands.submit import DryRun, report_submitted
from taskq_cli.job_options import Overtime, with_options
from taskq_cli.parameters import JobIdOrLast, JobIds, Json, open_client
from taskq_protocol.values.ids import LAST

Unset = Annotated[
    list[str] | None,
    typer.Option("--unset", metavar="OPTION", help="Take an option away: time, after. Repeatable."),
]
RetryForce = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Take attempts on unreachable nodes for gone. An administrator's reaches any job.",
    ),
]


@with_options(options_of("update"))
def update(
    ctx: typer.Context,
    ids: JobIds,
    unset: Unset = None,
    force: Force = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Change the options of jobs, which keep their ids, places and holds.

    Jobs that are running take only what can still matter, such as --time, --name and --retries.

    \b
      taskq update 12 --gpus 2 --after 15
      taskq update 12 --unset time
    """
    changed = open_client(ctx).update(ids, force=force, unset=unset, **_given(options))
    report_changed("updated", changed, json)


@with_options(options_of("retry"))
def retry(
    ctx: typer.Context,
    ids: JobIds,
    downstream: Annotated[
        bool,
        typer.Option(
            "--downstream", help="Even if they succeeded; and then all that followed them."
        ),
    ] = False,
    force: RetryForce = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run ended jobs again, under the same ids.

    Of an array, it takes the tasks that did not succeed. Jobs that were cancelled because these
    failed wait again. What you give replaces what they asked for, and the rest stays.
    """
    changed = open_client(ctx).retry(ids, force, downstream=downstream, **options)
    report_changed("requeued", changed, json)


@with_options(options_of("resubmit"))
def resubmit(
    ctx: typer.Context,
    id: JobIdOrLast = LAST,
    unset: Unset = None,
    dry_run: DryRun = False,
    force: Overtime = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Queue a job like an old one, and print its id.

    It has the old one's command, folder, environment and snapshot. What you give replaces what
    that asked for, and the rest stays.
    """
    again = partial(open_client(ctx).resubmit, id, unset=unset, force=force, **_given(options))
    report_submitted(again(dry_run=True) if dry_run else again(), json=json)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """A switch that was not typed stays as it is."""
    return {key: value for key, value in options.items() if value is not False}
