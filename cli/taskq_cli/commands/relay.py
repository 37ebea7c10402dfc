"""`taskq relay`: other schedulers to send jobs to."""

from typing import Annotated

import typer

from taskq import Client
from taskq_cli.output import print_result
from taskq_cli.parameters import Json, complete_nodes, open_client
from taskq_cli.parsing import Command, new_app
from taskq_cli.reports import Report, present
from taskq_protocol.messages.relays import DEFAULT_MAX_JOBS, RELAY_KINDS

Name = Annotated[str, typer.Argument(metavar="NAME", help="What jobs call it, with --on.")]
Text = str | None
Texts = list[str] | None

relay = new_app(name="relay", help="Send jobs to Slurm, Grid Engine or Volcengine.")


@relay.command(cls=Command)
def add(
    ctx: typer.Context,
    name: Name,
    kind: Annotated[str, typer.Option("--kind", metavar="KIND", help=f"{', '.join(RELAY_KINDS)}.")],
    options: Annotated[
        Text, typer.Option("--options", metavar="FILE", help="YAML options for every job.")
    ] = None,
    option: Annotated[
        Texts, typer.Option("--option", metavar="KEY=VALUE", help="One option. Repeatable.")
    ] = None,
    ssh: Annotated[
        Text, typer.Option("--ssh", metavar="HOST", help="Submit from this login node.")
    ] = None,
    map: Annotated[
        Texts,
        typer.Option("--map", metavar="LOCAL=REMOTE", help="A folder's path there. Repeatable."),
    ] = None,
    setup: Annotated[
        Text, typer.Option("--setup", metavar="TEXT", help="Shell text to run before each job.")
    ] = None,
    max_jobs: Annotated[
        int | None,
        typer.Option(
            "--max-jobs", metavar="N", help=f"Jobs there at once; {DEFAULT_MAX_JOBS} by default."
        ),
    ] = None,
    shared: Annotated[
        bool, typer.Option("--shared", help="For all users, each as themselves.")
    ] = False,
    node: Annotated[
        Text,
        typer.Option(
            "--node",
            metavar="NODE",
            autocompletion=complete_nodes,
            help="Run it there, not on this machine.",
        ),
    ] = None,
) -> None:
    """Check a relay and keep it. Adding it again replaces its settings and credentials."""
    added = open_client(ctx).relays.add(
        name,
        kind,
        options=options,
        option=option,
        ssh=ssh,
        map=map,
        setup=setup,
        max_jobs=max_jobs,
        shared=shared,
        node=node,
    )
    print_result(f"relay {added.name} is ready; use it with `taskq submit --on {added.name}`")


@relay.command("list", cls=Command)
def list_relays(ctx: typer.Context, json: Json = False) -> None:
    """List your relays and the shared ones."""
    present(open_client(ctx), data=lambda it: it.relays.list(), table=_table, json=json, loop=None)


@relay.command(cls=Command)
def remove(
    ctx: typer.Context,
    name: Name,
    shared: Annotated[bool, typer.Option("--shared", help="The shared one of that name.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Give up on its jobs, without cancelling them.")
    ] = False,
) -> None:
    """Delete a relay and its credentials."""
    print_result(open_client(ctx).relays.remove(name, shared=shared, force=force))


def _table(client: Client) -> Report:
    from taskq_cli.drawing.relay_table import relay_table

    found = client.relays.list()
    return Report(relay_table(found), None if found else "no relays; see `taskq relay add`")
