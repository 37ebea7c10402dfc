"""The arguments and options that several commands share, and the client that they lead to."""

import sys
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from taskq import Client, InvalidInput, TaskqError
from taskq.discovery import find_route
from taskq.selection import STATE_NAMES
from taskq_protocol.values.ids import LAST
from taskq_protocol.values.text import decode_text

T = TypeVar("T")


def open_client(ctx: typer.Context) -> Client:
    """A client that is closed when the command ends."""
    return ctx.with_resource(Client(personal=is_personal(ctx)))


def is_personal(ctx: typer.Context) -> bool:
    return bool(ctx.find_root().params.get("personal"))


def refuse_together(**given: object) -> None:
    """Of options, by name, and `ids`. One that was not given is None, False or empty."""
    names = [name for name, value in given.items() if value not in (None, False, [])]
    if names[1:]:
        first, second = (name if name == "ids" else f"--{name}" for name in names[:2])
        raise InvalidInput(f"{first} cannot be combined with {second}", "give one or the other")


def read_token(argument: str) -> str:
    """`-` keeps a token out of the shell's history and the list of processes."""
    if argument != "-":
        return argument
    try:
        return decode_text(sys.stdin.buffer.read(1 << 16))
    except UnicodeError:
        raise InvalidInput("standard input is not text", "give it the token") from None


def ask_for_completion(ctx: typer.Context, ask: Callable[[Client], list[T]]) -> list[T]:
    """Pressing Tab must start no server and print no error."""
    personal = is_personal(ctx)
    try:
        server = find_route(personal=personal).server
        if server is not None and server.pid() is None:
            return []
        with Client(personal=personal, timeout=1, notify=lambda _: None) as client:
            return ask(client)
    except TaskqError:
        return []


def complete_ids(ctx: typer.Context) -> list[tuple[str, str]]:
    """Recent ids, each with its state."""
    jobs = ask_for_completion(ctx, lambda it: it.jobs(limit=500, recent=30, fold_arrays=True))
    return [*((job.id, job.state) for job in jobs), (LAST, "your latest job")] if jobs else []


def complete_nodes(ctx: typer.Context) -> list[str]:
    return [node.name for node in ask_for_completion(ctx, Client.nodes) if node.kind == "local"]


def complete_own_projects(ctx: typer.Context) -> list[str]:
    return [each.name for each in ask_for_completion(ctx, lambda it: it.quota().projects)]


def _complete_projects(ctx: typer.Context) -> list[str]:
    return [each.name for each in ask_for_completion(ctx, lambda it: it.quota(all=True).projects)]


def _complete_states() -> list[str]:
    return list(STATE_NAMES)


JobId = Annotated[
    str,
    typer.Argument(
        metavar="ID",
        autocompletion=complete_ids,
        help="A job or array (12), a task (12_3), or last.",
    ),
]
JobIdOrLast = Annotated[
    str,
    typer.Argument(
        metavar="[ID]",
        autocompletion=complete_ids,
        help="A job or array (12), or a task (12_3); by default, your latest.",
    ),
]
job_ids = typer.Argument(
    metavar="ID...",
    autocompletion=complete_ids,
    help="Jobs or arrays (12), tasks (12_3), ranges (12-20) and last.",
)
JobIds = Annotated[list[str], job_ids]
States = Annotated[
    list[str] | None,
    typer.Option(
        "-s",
        "--state",
        metavar="STATE",
        autocompletion=_complete_states,
        help=f"Only jobs in this state: {', '.join(STATE_NAMES)}. Repeatable.",
    ),
]
OnlyProject = Annotated[
    str | None,
    typer.Option(
        "--project", metavar="NAME", autocompletion=_complete_projects, help="Only this project."
    ),
]
Rank = Annotated[
    int, typer.Option("--rank", metavar="K", help="This node of the job; 0 by default.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Loop = Annotated[
    str | None, typer.Option("-l", "--loop", metavar="SECONDS", help="Redraw until Ctrl-C.")
]
