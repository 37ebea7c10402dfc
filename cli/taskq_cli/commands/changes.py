"""The commands that change jobs: cancel, hold, release, priority, update and retry."""

from typing import Annotated, Any

import typer

from taskq import Changed, InvalidInput, WaitTimeout
from taskq.selection import job_states
from taskq.text import note
from taskq_cli.output import print_json
from taskq_cli.parameters import JobIds, Json, States, job_ids, open_client
from taskq_protocol.units import counted

_STOPPING_SECONDS = 2.0
_IDS_NAMED = 8

Force = Annotated[
    bool, typer.Option("--force", help="As an administrator, change another user's job.")
]


def cancel(
    ctx: typer.Context,
    ids: Annotated[list[str] | None, job_ids] = None,
    all: Annotated[bool, typer.Option("--all", help="All of your unfinished jobs.")] = False,
    state: States = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Cancel jobs, whether they wait or run.

    A running job gets SIGTERM, and SIGKILL after its grace period. Without ids, --state means all
    of your jobs in that state.
    """
    if ids and all:
        raise InvalidInput("--all cannot be combined with ids", "give one or the other")
    if not (ids or all or state):
        raise InvalidInput("no job is named", "give ids, --all or --state STATE")
    client = open_client(ctx)
    changed = client.cancel(ids, force, state=state) if ids else client.cancel_all(state)
    _report("cancelled", changed, json)
    if not state or "running" in job_states(state):
        try:
            client.wait(changed.ids, _STOPPING_SECONDS)
        except WaitTimeout:
            note("still stopping; what outlasts its grace period is killed")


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


def update(
    ctx: typer.Context,
    ids: JobIds,
    time: Annotated[
        str, typer.Option("--time", metavar="DURATION", help="The limit, from the job's start.")
    ],
    force: Force = False,
    json: Json = False,
) -> None:
    """Change the time limit of jobs, also while they run."""
    _report("updated", open_client(ctx).update(ids, time=time, force=force), json)


def _new(name: str, metavar: str, what: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"A new {what}.")


def retry(
    ctx: typer.Context,
    ids: JobIds,
    gpus: Annotated[str | None, _new("--gpus", "N", "number of GPUs, or fraction of one")] = None,
    gpu_mem: Annotated[str | None, _new("--gpu-mem", "SIZE", "share of each GPU")] = None,
    min_gpu_mem: Annotated[str | None, _new("--min-gpu-mem", "SIZE", "least size of GPU")] = None,
    mem: Annotated[str | None, _new("--mem", "SIZE", "amount of memory")] = None,
    time: Annotated[str | None, _new("--time", "DURATION", "time limit")] = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Run ended jobs again, under the same ids.

    Of an array, it takes the tasks that did not succeed. Jobs that were cancelled because these
    failed wait again.
    """
    changed = open_client(ctx).retry(
        ids, force, gpus=gpus, gpu_mem=gpu_mem, min_gpu_mem=min_gpu_mem, mem=mem, time=time
    )
    _report("requeued", changed, json)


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
