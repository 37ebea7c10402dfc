"""`taskq usage`."""

from typing import Annotated

import typer

from taskq.text import note
from taskq_cli.output import print_json
from taskq_cli.parameters import Json, open_client


def usage(
    ctx: typer.Context,
    since: Annotated[
        str, typer.Option("--since", metavar="DAY", help="The first: 2030-01-31, or 7d ago.")
    ] = "30d",
    until: Annotated[
        str | None, typer.Option("--until", metavar="DAY", help="The last; today by default.")
    ] = None,
    by: Annotated[
        str | None, typer.Option("--by", metavar="PERIOD", help="Split by day, week or month.")
    ] = None,
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="USER", help="Only this user.")
    ] = None,
    json: Json = False,
) -> None:
    """Show each user's GPU-hours: allocated, and really used.

    It counts running jobs, and pruned ones too. Days are those of UTC.
    """
    rows = open_client(ctx).usage(since, until, by=by, user=user)
    if json:
        print_json(rows)
    elif rows:
        from taskq_cli.drawing.terminal import draw
        from taskq_cli.drawing.usage_table import usage_table

        draw(usage_table(rows))
    else:
        note("no job held a GPU on those days")
