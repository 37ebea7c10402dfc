"""`taskq usage`."""

from typing import Annotated

import typer

from taskq.text import note
from taskq.usage import read_split
from taskq_cli.output import print_json
from taskq_cli.parameters import Json, OnlyProject, open_client, refuse_together


def usage(
    ctx: typer.Context,
    since: Annotated[
        str, typer.Option("--since", metavar="DAY", help="The first: 2030-01-31, or 7d ago.")
    ] = "30d",
    until: Annotated[
        str | None, typer.Option("--until", metavar="DAY", help="The last; today by default.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            metavar="WHAT",
            autocompletion=lambda: ["project", "node", "day", "week", "month"],
            help="By project or node, and by day, week or month.",
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="USER", help="Only this user.")
    ] = None,
    project: OnlyProject = None,
    json: Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show GPU-hours by user, project or node: allocated, and really used.

    It counts running jobs, and pruned ones too. Days are those of UTC.
    """
    refuse_together(csv=csv, json=json)
    split = ",".join(by) if by else None
    rows = open_client(ctx).usage(since, until, by=split, user=user, project=project)
    _, subject = read_split(split)
    if json:
        print_json(rows)
    elif csv:
        from taskq_cli.csv_listing import print_usage_csv

        print_usage_csv(rows, subject)
    elif rows:
        from taskq_cli.drawing.terminal import draw
        from taskq_cli.drawing.usage_table import usage_table

        draw(usage_table(rows, subject))
    else:
        note("no job held a GPU on those days")
