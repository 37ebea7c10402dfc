"""`taskq events`."""

from typing import Annotated

import typer

from taskq import EventInfo
from taskq_cli.output import print_json, print_result
from taskq_cli.parameters import open_client


def events(
    ctx: typer.Context,
    follow: Annotated[
        bool, typer.Option("-f", "--follow", help="Go on until Ctrl-C, as they happen.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option("--since", metavar="WHEN", help="A cursor, an age (2h), a time, or now."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each.")] = False,
) -> None:
    """Show what has happened to jobs and nodes, oldest first.

    Each event starts with its cursor. Given to --since, that goes on with the next event.
    """
    for event in open_client(ctx).events(since, follow=follow):
        if json:
            print_json(event, one_line=True)
        else:
            print_result(_line(event), flush=follow)


def _text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}:{'unset' if inner is None else inner}" for key, inner in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _line(event: EventInfo) -> str:
    subject = f"job {event.job} ({event.user})" if event.job else event.node
    details = (
        f"{name}={_text(value)}"
        for name, value in sorted(event.details.items(), key=lambda pair: pair[0] == "message")
        if value is not None and value is not False and value not in ([], {})
    )
    when = f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}"
    return "  ".join(filter(None, (str(event.cursor), when, event.type, subject, *details)))
