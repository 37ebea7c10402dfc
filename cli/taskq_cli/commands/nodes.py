"""`taskq nodes`."""

import typer

from taskq import Client
from taskq_cli.parameters import Json, Loop, open_client
from taskq_cli.reports import Report, present


def nodes(ctx: typer.Context, loop: Loop = None, json: Json = False) -> None:
    """Show every GPU: its state, its load and who is on it."""
    present(open_client(ctx), data=Client.nodes, table=_table, json=json, loop=loop)


def _table(client: Client) -> Report:
    from taskq_cli.drawing.node_table import node_table

    found = client.nodes()
    return Report(node_table(found), None if found else "no node has joined; see `taskq agent`")
