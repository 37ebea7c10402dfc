"""`taskq list`."""

from typing import Annotated

import typer

from taskq import Client
from taskq.listing import ListOptions
from taskq.values import user_name, whole_number
from taskq_cli.parameters import (
    Json,
    Loop,
    OnlyProject,
    States,
    complete_ids,
    complete_nodes,
    open_client,
    refuse_together,
)
from taskq_cli.reports import Report, present


def list_jobs(
    ctx: typer.Context,
    array: Annotated[
        str | None,
        typer.Argument(
            metavar="[ARRAY]", autocompletion=complete_ids, help="List this array's tasks."
        ),
    ] = None,
    state: States = None,
    user: Annotated[
        str | None, typer.Option("-u", "--user", metavar="USER", help="Only this user's jobs.")
    ] = None,
    node: Annotated[
        str | None,
        typer.Option(
            "--node",
            metavar="NODE",
            autocompletion=complete_nodes,
            help="Only jobs that run or ended on this node.",
        ),
    ] = None,
    project: OnlyProject = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="GLOB", help="Only these names: 'train*'.")
    ] = None,
    here: Annotated[
        bool, typer.Option("--here", help="Only jobs submitted from this folder.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option("--since", metavar="TIME", help="Only jobs submitted since: 2d, 2030-01-31."),
    ] = None,
    sort: Annotated[
        list[str] | None,
        typer.Option(
            "--sort", metavar="KEY", help="By a result, a parameter or a column; -KEY descends."
        ),
    ] = None,
    most: Annotated[
        int | None, typer.Option("-m", "--max", metavar="N", help="Only the first N.")
    ] = None,
    all: Annotated[bool, typer.Option("-a", "--all", help="Every job, however old.")] = False,
    loop: Loop = None,
    json: Json = False,
    csv: Annotated[
        bool, typer.Option("--csv", help="Print CSV, with parameters and results.")
    ] = False,
) -> None:
    """List unfinished and recent jobs, or search all of them.

    An array takes one row of the table, and one entry for each task with --json or --csv.
    """
    refuse_together(csv=csv, json=json)
    refuse_together(csv=csv, loop=loop)
    if most is not None:
        whole_number("--max", most, least=1)
    user = None if user is None else user_name(user)
    client = open_client(ctx)
    array = None if array is None else client.job(array).id  # --loop keeps to it
    options = ListOptions(
        array=array,
        name=name,
        here=here,
        since=since,
        node=node,
        project=project,
        sort=sort or None,
    )
    if csv:
        from taskq_cli.csv_listing import print_csv

        print_csv(client.jobs(state, user, most, all, **options))
        return

    def table(client: Client) -> Report:
        from taskq_cli.table_listing import table_report

        return table_report(client, state, user, most, all, options)

    present(
        client,
        data=lambda client: client.iter_jobs(state, user, most, all, **options),
        table=table,
        json=json,
        loop=loop,
    )
