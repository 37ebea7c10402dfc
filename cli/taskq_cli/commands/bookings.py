"""`taskq book`, `taskq bookings` and `taskq unbook`."""

from typing import Annotated

import typer

from taskq import Client
from taskq.text import note
from taskq.values import whole_number
from taskq_cli.drawing import booking_phrases
from taskq_cli.output import print_json, print_result
from taskq_cli.parameters import Json, Loop, ask_for_completion, complete_nodes, open_client
from taskq_cli.reports import Report, present


def _complete_bookings(ctx: typer.Context) -> list[tuple[str, str]]:
    found = ask_for_completion(ctx, Client.bookings)
    return [(str(each.id), f"{each.target} for {each.holder}") for each in found]


def book(
    ctx: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="NODE[:GPUS]",
            autocompletion=complete_nodes,
            help="A whole node, or GPUs of it by index: gpu1:0, gpu1:0,1 or gpu1:0-3.",
        ),
    ],
    until: Annotated[
        str,
        typer.Option("--until", metavar="TIME", help="A date and time, or a duration from now."),
    ],
    from_: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Likewise; by default, now.")
    ] = None,
    for_: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="USER|PROJECT",
            help="Whose jobs may run there. If both exist, say user:NAME or project:NAME.",
        ),
    ] = None,
    maintenance: Annotated[
        bool, typer.Option("--maintenance", help="Book for nobody, in place of --for.")
    ] = False,
    json: Json = False,
) -> None:
    """Keep a node or GPUs for a user, a project or maintenance.

    It prints the booking's id. Others' jobs start there only if their --time has them gone in time.

    Jobs that already run are not stopped, unless they are preemptible.
    """
    booking = open_client(ctx).book(
        target, until=until, from_=from_, for_=for_, maintenance=maintenance
    )
    if json:
        print_json(booking)
        return
    print_result(str(booking.id))
    note(booking_phrases.confirmation(booking))
    if not booking.active:
        note("from now on, others' jobs need a time limit to start there")
    if booking.in_the_way:
        note(f"in the way, and left to run: {booking_phrases.jobs_in_the_way(booking)}")


def bookings(ctx: typer.Context, loop: Loop = None, json: Json = False) -> None:
    """List the bookings that are in force or to come."""
    present(open_client(ctx), data=Client.bookings, table=_table, json=json, loop=loop)


def unbook(
    ctx: typer.Context,
    ids: Annotated[
        list[str],
        typer.Argument(
            metavar="ID...", autocompletion=_complete_bookings, help="From `taskq bookings`."
        ),
    ],
) -> None:
    """End a booking, or take back one that is to come."""
    numbers = [whole_number("a booking's id", id, least=1) for id in ids]
    client = open_client(ctx)
    for number in dict.fromkeys(numbers):
        print_result(client.unbook(number))


def _table(client: Client) -> Report:
    from taskq_cli.drawing.booking_table import booking_table

    found = client.bookings()
    return Report(booking_table(found)) if found else Report([], "nothing is booked")
