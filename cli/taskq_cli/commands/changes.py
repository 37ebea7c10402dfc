"""The commands that change jobs: cancel, hold, release, priority, update, retry and resubmit."""

from functools import partial
from typing import Annotated, Any

import typer

from taskq import Changed, InvalidInput, WaitTimeout
from taskq.selection import job_states
from taskq.submit.options import options_of
from taskq.text import note
from taskq_cli.commands.submit import DryRun, report_submitted
from taskq_cli.job_options import Overtime, with_options
from taskq_cli.output import print_json
from taskq_cli.parameters import JobIdOrLast, JobIds, Json, States, job_ids, open_client
from taskq_protocol.values.ids import LAST
from taskq_protocol.values.units import counted

_STOPPING_SECONDS = 2.0
_IDS_NAMED = 8
_IDS_AWAITED = 20_000  # `--all` may cancel more than one request can name

Force = Annotated[
    bool, typer.Option("--force", help="As an administrator, change another user's job.")
]
Unset = Annotated[
    list[str] | None,
    typer.Option("--unset", metavar="OPTION", help="Take an option away: time, after. Repeatable."),
]
RetryForce = Annotated[
    bool,
    typer.Option(
        "--force",
        help="Take attempts on unreachable nodes for gone. An administrator's reaches any job.",
    ),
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
    if ids and (all or user is not None):
        raise InvalidInput(
            f"{'--all' if all else '--user'} cannot be combined with ids", "give one or the other"
        )
    if not (ids or all or state or user is not None):
        raise InvalidInput("no job is named", "give ids, --all or --state STATE")
    if tree and not ids:
        raise InvalidInput("--tree takes ids", "name the jobs at the top of the trees")
    client = open_client(ctx)
    if ids:
        changed = client.cancel(ids, force, state=state, kill=kill, tree=tree)
    else:
        changed = client.cancel_all(state, kill=kill, user=user, force=force)
    _report("cancelled", changed, json)
    if not state or "running" in job_states(state):
        try:
            client.wait(changed.ids[:_IDS_AWAITED], _STOPPING_SECONDS)
        except WaitTimeout:
            rest = "" if kill else "; what outlasts its grace period is killed, or now with --kill"
            note(f"still stopping{rest}")


def hold(ctx: typer.Context, ids: JobIds, force: Force = False, json: Json = False) -> None:
    """Keep pending jobs from starting."""
    _report("held", open_client(ctx).hold(ids, force), json)


def release(ctx: typer.Context, ids: JobIds, force: Force = False, json: Json = False) -> None:
    """Let held jobs start."""
    _report("released", open_client(ctx).release(ids, force), json)


def priority(
    ctx: typer.Context,
    ids: JobIds,
    number: Annotated[int, typer.Argument(metavar="N", help="Positive; jobs start with 100.")],
    force: Force = False,
    json: Json = False,
) -> None:
    """Set the priority of jobs; smaller runs first."""
    changed = open_client(ctx).set_priority(ids, number, force)
    _report(f"gave priority {number} to", changed, json)


@with_options(options_of("update"))
def update(
    ctx: typer.Context,
    ids: JobIds,
    unset: Unset = None,
    force: Force = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Change the options of jobs, which keep their ids, places and holds.

    Jobs that are running take only what can still matter, such as --time, --name and --retries.

    \b
      taskq update 12 --gpus 2 --after 15
      taskq update 12 --unset time
    """
    changed = open_client(ctx).update(ids, force=force, unset=unset, **_given(options))
    _report("updated", changed, json)


@with_options(options_of("retry"))
def retry(
    ctx: typer.Context,
    ids: JobIds,
    downstream: Annotated[
        bool,
        typer.Option(
            "--downstream", help="Even if they succeeded; and then all that followed them."
        ),
    ] = False,
    force: RetryForce = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Run ended jobs again, under the same ids.

    Of an array, it takes the tasks that did not succeed. Jobs that were cancelled because these
    failed wait again. What you give replaces what they asked for, and the rest stays.
    """
    _report("requeued", open_client(ctx).retry(ids, force, downstream=downstream, **options), json)


@with_options(options_of("resubmit"))
def resubmit(
    ctx: typer.Context,
    id: JobIdOrLast = LAST,
    unset: Unset = None,
    dry_run: DryRun = False,
    force: Overtime = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Queue a job like an old one, and print its id.

    It has the old one's command, folder, environment and snapshot. What you give replaces what
    that asked for, and the rest stays.
    """
    again = partial(open_client(ctx).resubmit, id, unset=unset, force=force, **_given(options))
    report_submitted(again(dry_run=True) if dry_run else again(), json=json)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """A switch that was not typed stays as it is."""
    return {key: value for key, value in options.items() if value is not False}


def _report(verb: str, changed: Changed, json: bool) -> None:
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
