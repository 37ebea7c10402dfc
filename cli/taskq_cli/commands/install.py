"""`taskq install` and `taskq uninstall`: the daemons under systemd."""

from typing import Annotated

import typer

from taskq import InvalidInput, __version__
from taskq.discovery import personal_home
from taskq.personal import PersonalServer
from taskq.text import note
from taskq_cli.commands.daemons import JoinToken, Listen, NodeName
from taskq_cli.commands.server import await_node
from taskq_cli.output import print_result
from taskq_cli.parameters import read_token
from taskq_cli.parsing import Command, new_app
from taskq_protocol.host.home import Home

install = new_app(
    name="install",
    help="""Run a daemon under systemd, now and at every boot.

    Run it again with a newer taskq to upgrade. Jobs go on.
    """,
)

Reload = Annotated[
    bool,
    typer.Option(
        "--reload", help="Reload systemd for a changed unit, even if containers have GPUs."
    ),
]


@install.command(cls=Command)
def broker(
    listen: Listen = None,
    ledger: Annotated[
        str | None,
        typer.Option(
            "--ledger", metavar="postgresql://...", help="Keep the queue in this database."
        ),
    ] = None,
    reload: Reload = False,
) -> None:
    """Make this machine the head of a cluster. Needs root.

    If another head leads on the same database, this one stands by.
    """
    from taskq_cli.installing.heads import stands_by
    from taskq_cli.installing.services import install_broker
    from taskq_cli.installing.unit import Unit

    settings = install_broker(listen, ledger, reload=reload)
    address = settings.listen
    verb = "stands by to serve" if settings.ledger and stands_by(Unit("broker")) else "serves"
    print_result(f"taskq-broker {__version__} {verb} {address or 'this machine only'}")
    if not Home.of_system().agent_state.exists():
        others = "; to add nodes, `taskq invite node`" if address else ""
        note(f"to run jobs on this machine, `taskq install agent`{others}")


@install.command(cls=Command)
def agent(join: JoinToken = None, name: NodeName = None, reload: Reload = False) -> None:
    """Make this machine a node. Needs root, and a token unless the broker is here."""
    from taskq_cli.installing.services import install_agent

    node = install_agent(None if join is None else read_token(join), name, reload=reload)
    print_result(f"taskq-agent {__version__} runs node {node}")


@install.command(cls=Command)
def server() -> None:
    """Start your personal server at boot, as a user unit."""
    from taskq_cli.installing import user_service

    personal = PersonalServer(personal_home())
    user_service.install(personal)
    await_node(personal)
    print_result(f"taskq-server {__version__} serves {personal.home.state}")


def uninstall(
    daemon: Annotated[
        str | None,
        typer.Argument(
            metavar="[DAEMON]", help="broker, agent or server; the first two by default."
        ),
    ] = None,
    reload: Reload = False,
) -> None:
    """Stop the daemons and remove their units.

    Running jobs go on. The queue, logs, keys, config and the taskq command stay.
    """
    from taskq_cli.installing import services, user_service

    if daemon == "server":
        removed = user_service.uninstall(PersonalServer(personal_home()))
    elif daemon is None or daemon in services.ROLES:
        removed = services.uninstall((daemon,) if daemon else services.ROLES, reload=reload)
    else:
        raise InvalidInput(f"there is no daemon {daemon!r}", "name broker, agent or server")
    if removed:
        print(f"removed {' and '.join(removed)}; the data stays, and running jobs go on")
    else:
        note("there is no such unit to remove")
