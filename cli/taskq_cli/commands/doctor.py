"""`taskq doctor`."""

from typing import Annotated

import typer

from taskq_cli.output import print_json
from taskq_cli.parameters import Json, complete_nodes, open_client


def doctor(
    ctx: typer.Context,
    node: Annotated[
        str | None,
        typer.Option(
            "--node",
            metavar="NAME",
            autocompletion=complete_nodes,
            help="Look at this node, not at this machine.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Check the installation, and name the remedy for each fault.

    It looks at the broker, nodes, versions, the driver, cgroups, disks and your relays. It exits 1
    if it finds a fault.
    """
    findings = open_client(ctx).doctor(node)
    if json:
        print_json(findings)
    else:
        from taskq_cli.drawing.finding_table import finding_table
        from taskq_cli.drawing.terminal import draw

        draw(finding_table(findings))
    raise typer.Exit(int(any(finding.status == "fault" for finding in findings)))
