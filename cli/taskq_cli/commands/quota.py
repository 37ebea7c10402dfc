"""`taskq quota`."""

from typing import Annotated

import typer

from taskq_cli.output import print_json
from taskq_cli.parameters import Json, open_client


def quota(
    ctx: typer.Context,
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="USER", help="This user's, not yours.")
    ] = None,
    all: Annotated[bool, typer.Option("-a", "--all", help="Every project.")] = False,
    json: Json = False,
) -> None:
    """Show your limits, your projects', and what is left."""
    client = open_client(ctx)
    if json:
        print_json(client.quota(user, all=all))
        return
    from taskq_cli.drawing.quota_table import quota_report
    from taskq_cli.drawing.terminal import draw

    draw(quota_report(client.quota(user, all=True), all=all))
