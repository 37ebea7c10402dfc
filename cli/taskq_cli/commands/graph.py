"""`taskq graph`."""

from typing import Annotated

import typer

from taskq.text import note
from taskq_cli.drawing.dot import to_dot
from taskq_cli.output import print_json
from taskq_cli.parameters import JobId, Json, open_client, refuse_together


def graph(
    ctx: typer.Context,
    id: JobId,
    dot: Annotated[bool, typer.Option("--dot", help="Print it for Graphviz.")] = False,
    json: Json = False,
) -> None:
    """Show what a job waits for, and what waits for it."""
    refuse_together(dot=dot, json=json)
    client = open_client(ctx)
    id = client.job(id).id
    jobs, complete = client.graph(id)
    if json:
        print_json(jobs)
    elif dot:
        print(to_dot(jobs))
    else:
        from taskq_cli.drawing.job_tree import job_tree
        from taskq_cli.drawing.terminal import draw

        draw(job_tree(jobs, focus=id.partition("_")[0]))
    if not complete:
        note(f"the graph is larger than these {len(jobs):,} jobs")
