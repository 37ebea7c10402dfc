"""Who may connect from another machine: invite, login, logout, members and revoke."""

from contextlib import suppress
from typing import Annotated

import typer

from taskq import Client, InvalidInput
from taskq.discovery import personal_home
from taskq.home_proof import forget
from taskq.text import note
from taskq_cli.output import print_result
from taskq_cli.parameters import Json, open_client, read_token
from taskq_cli.parsing import Command, new_app
from taskq_cli.reports import Report, present
from taskq_protocol.errors import TaskqError
from taskq_protocol.wire.joining import join

Uses = Annotated[int, typer.Option("--uses", metavar="N", help="How many may use the token.")]
Expires = Annotated[str, typer.Option("--expires", metavar="DURATION", help="How long it lasts.")]
Address = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="tcp://HOST:PORT",
        help="Where they reach the broker, if not where it listens.",
    ),
]

invite = new_app(name="invite", help="Print a token that lets a node or a user in.")


@invite.command("node", cls=Command)
def invite_node(
    ctx: typer.Context, uses: Uses = 1, expires: Expires = "1d", address: Address = None
) -> None:
    """Print a token for `taskq install agent --join`. A node can act as any ordinary user."""
    print(open_client(ctx).admin.invite(uses=uses, expires=expires, address=address))


@invite.command("user", cls=Command)
def invite_user(
    ctx: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Their account on the nodes.")],
    uses: Uses = 1,
    expires: Expires = "1d",
    address: Address = None,
) -> None:
    """Print a token for `taskq login` on a machine that is not a node."""
    print(open_client(ctx).admin.invite(name, uses=uses, expires=expires, address=address))


def login(
    token: Annotated[
        str, typer.Argument(metavar="TOKEN", help="From `taskq invite user`; - reads stdin.")
    ],
) -> None:
    """Use a cluster's queue from this machine, from now on."""
    credentials = join(read_token(token), "user", personal_home().login_key)
    print_result(f"logged in to {credentials.address} as {credentials.name}")
    forget(personal_home().state)
    with Client() as client, suppress(TaskqError):
        if client.away_home:
            note("jobs start from your login on their node, plus --env; send code with --upload")


def logout() -> None:
    """Delete the key that `login` stored."""
    try:
        personal_home().login_key.unlink()
    except FileNotFoundError:
        note("you are not logged in")
    else:
        print("logged out")


def members(ctx: typer.Context, json: Json = False) -> None:
    """List the nodes and users that have a key, and open invitations."""
    present(
        open_client(ctx), data=lambda it: it.admin.members(), table=_table, json=json, loop=None
    )


def revoke(
    ctx: typer.Context,
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="A node, a remote user, or head:NAME.")
    ] = None,
    invitations: Annotated[
        bool, typer.Option("--invitations", help="All tokens that can still be used.")
    ] = False,
) -> None:
    """Shut a node or a remote user out, at once.

    A node's jobs are lost. A user's waiting jobs are cancelled, and running ones get no retry.
    A head that has gone for good is forgotten.
    """
    if (name is None) != invitations:
        raise InvalidInput("give either a name or --invitations", "see `taskq members`")
    admin = open_client(ctx).admin
    print_result(admin.revoke_invitations() if name is None else admin.revoke(name))


def _table(client: Client) -> Report:
    from taskq_cli.drawing.member_table import member_table

    found = client.admin.members()
    return Report(member_table(found) if found else [], None if found else "no one has a key")
