"""The commands that change where jobs stand: cancel, hold, release and priority."""

from typing import Annotated

import typer

from taskq import Changed, InvalidInput, WaitTimeout
from taskq.selection import job_states
from taskq.text import note
from taskq_cli.output import print_json
from taskq_cli.parameters import JobIds, Json, States, job_ids, open_client, refuse_together
from taskq_protocol.values.units import counted

_STOPPING_SECONDS = 2.0
_IDS_NAMED = 8
_IDS_AWAITED = 20_000  # `--all` may cancel more than one request can name

Force = Annotated[
    bool, typer.Option("--force", help="As an administrator, change another user's job.")
]


def cancel(
    ctx: typer.Context,
    ids: Annotated[list[str] | None, job_ids] = None,
    all: Annotated[bool, typer.Option("--all", help="All of your unfinished jobs.")] = False,
    state: States = None,
    user: Annotated[
        str | None,
        typer.Option("-u", "--user", metavar="USER", help="All of this user's; takes --force."),
    ] = None,
    kill: Annotated[bool, typer.Option("--kill", help="SIGKILL at once, with no grace.")] = False,
    tree: Annotated[
        bool, typer.Option("--tree", help="Also the jobs that these submitted, at any depth.")
    ] = False,
    force: Force = False,
    json: Json = False,
) -> None:
    """Cancel jobs, whether they wait or run.

    A running job gets SIGTERM, and SIGKILL after its grace period. Without ids, --state means all
    of your jobs in that state.
    """
    refuse_together(all=all, ids=ids)
    refuse_together(user=user, ids=ids)
    if not (ids or all or state or user is not None):
        raise InvalidInput("ID is missing", "give ids, --all or --state STATE")
    if tree and not ids:
        raise InvalidInput("--tree takes ids", "name the jobs at the top of the trees")
    client = open_client(ctx)
    if ids:
        changed = client.cancel(ids, force, state=state, kill=kill, tree=tree)
    else:
        changed = client.cancel_all(state, kill=kill, user=user, force=force)
    report_changed("cancelled", changed, json)
    if not state or "running" in job_states(state):
        try:
            client.wait(changed.ids[:_IDS_AWAITED], _STOPPING_SECONDS)
        except WaitTimeout:
            rest = "" if kill else "; what outlasts its grace period is killed, or now with --kill"
            note(f"still stopping{rest}")


def hold(ctx: typer.Context, ids: JobIds, force: Force = False, json: Json = False) -> None:
    """Keep pending jobs from starting."""
    report_changed("held", open_client(ctx).hold(ids, force), json)


def release(ctx: typer.Context, ids: JobIds, force: Force = False, json: Json = False) -> None:
    """Let held jobs start."""
    report_changed("released", open_client(ctx).release(ids, force), json)


def priority(
    ctx: typer.Context,
    ids: JobIds,
    number: Annotated[int, typer.Argument(metavar="N", help="Positive; jobs start with 100.")],
    force: Force = False,
    json: Json = False,
) -> None:
    """Set the priority of jobs; smaller runs first."""
    changed = open_client(ctx).set_priority(ids, number, force)
    report_changed(f"gave priority {number} to", changed, json)


def report_changed(verb: str, changed: Changed, json: bool) -> None:
    if json:
        print_json(changed)
    elif changed.count:
        more = ", ..." if len(changed.ids) > _IDS_NAMED else ""
        count = f" ({counted(changed.count, 'job')})" if changed.count > 1 else ""
        print(f"{verb} {', '.join(changed.ids[:_IDS_NAMED])}{more}{count}", flush=True)
    elif not changed.notes:
        note("no job was changed")
    for line in changed.notes:
        note(line)
