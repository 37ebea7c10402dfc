"""`taskq broker` and `taskq agent`: the daemons, in the foreground."""

from typing import Annotated

import typer

from taskq.discovery import personal_home


def broker() -> None:
    """Run a broker in the foreground.

    It keeps the queue, and decides what runs where.
    """
    from taskq_broker.daemon import serve

    serve(personal_home())


def agent(
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The node's name; the host's by default."),
    ] = None,
) -> None:
    """Run an agent in the foreground.

    It watches this machine's GPUs, and runs the jobs that the broker gives it.
    """
    from taskq_agent.daemon import serve

    serve(personal_home(), name=name)
