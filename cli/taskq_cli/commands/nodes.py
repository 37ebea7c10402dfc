"""`taskq nodes`."""

from typing import Annotated

import typer

from taskq import Client
from taskq_cli.parameters import Json, Loop, open_client
from taskq_cli.reports import Report, present


def nodes(
    ctx: typer.Context,
    heads: Annotated[
        bool, typer.Option("--heads", help="Only the leader and the standbys.")
    ] = False,
    loop: Loop = None,
    json: Json = False,
) -> None:
    """Show every GPU: its state, its load and who is on it."""
    data, table = (Client.heads, _heads) if heads else (Client.nodes, _table)
    present(open_client(ctx), data=data, table=table, json=json, loop=loop)


def _table(client: Client) -> Report:
    from taskq_cli.drawing.node_table import node_table

    found = client.machines()
    lines = node_table(found.nodes, found.heads)
    return Report(lines, None if found.nodes else "no node has joined; see `taskq agent`")


def _heads(client: Client) -> Report:
    from taskq_cli.drawing.node_table import head_table

    found = client.heads()
    return Report(head_table(found), None if found else "with SQLite there is only one broker")
