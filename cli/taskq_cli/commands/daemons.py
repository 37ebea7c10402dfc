"""The commands that run a daemon's code: broker, agent and restore."""

from pathlib import Path
from typing import Annotated

import typer

from taskq.discovery import daemon_home, find_route
from taskq.text import note
from taskq_cli.output import print_result
from taskq_cli.parameters import is_personal, read_token
from taskq_protocol.errors import InvalidInput
from taskq_protocol.host.spawning import importing
from taskq_protocol.values.paths import expand_path

System = Annotated[
    bool, typer.Option("--system", help="Use the machine's folders, as root does by default.")
]
Listen = Annotated[
    str | None,
    typer.Option("--listen", metavar="tcp://HOST:PORT", help="Let other machines join."),
]
JoinToken = Annotated[
    str | None,
    typer.Option("--join", metavar="TOKEN", help="From `taskq invite node`; - reads stdin."),
]
NodeName = Annotated[
    str | None,
    typer.Option("--name", metavar="NAME", help="The node's name; the host's by default."),
]


def broker(listen: Listen = None, system: System = False) -> None:
    """Run a broker in the foreground.

    It keeps the queue, and decides what runs where.
    """
    with importing():
        from taskq_broker.daemon import serve

    serve(daemon_home(system=system), listen=listen)


def agent(
    join: JoinToken = None,
    name: NodeName = None,
    system: System = False,
    end_jobs: Annotated[
        bool, typer.Option("--end-jobs", help="Only end this node's jobs, as at a shutdown.")
    ] = False,
) -> None:
    """Run an agent in the foreground.

    It watches this machine's GPUs, and runs the jobs that the broker gives it. Once it has
    joined, it needs no token again.
    """
    home = daemon_home(system=system)
    if end_jobs:
        from taskq_agent.local import shutdown

        shutdown.end_jobs(home)
    else:
        with importing():
            from taskq_agent.daemon import serve

        serve(home, token=None if join is None else read_token(join), name=name)


def restore(
    ctx: typer.Context,
    backup: Annotated[
        str | None, typer.Argument(metavar="PATH", help="From `taskq backup`, or an automatic one.")
    ] = None,
    move: Annotated[
        bool,
        typer.Option(
            "--move", help="Take the queue as it is to the engine that config.toml now names."
        ),
    ] = False,
    system: System = False,
) -> None:
    """Put a backup in the place of a stopped broker's ledger.

    Its unfinished jobs are held, since they may have run after it was made. Without a PATH,
    it names the newest automatic backup.
    """
    from taskq_broker.daemon import restore
    from taskq_cli.installing.services import prepare_restore

    home = daemon_home(system=True) if system else find_route(personal=is_personal(ctx)).home
    if move and backup:
        raise InvalidInput("--move takes no backup", "it reads the queue from where it was")
    if home.is_system:
        prepare_restore()
    done = restore(home, Path(expand_path(backup)) if backup else None, move=move)
    print_result(
        f"moved {done.former} to {done.place}" if done.is_whole else f"restored {done.place}"
    )
    if done.earlier:
        note(f"the ledger that was there is now {done.earlier}")
    if done.set_aside:
        note(f"this head's SQLite ledger is now {done.set_aside}")
    if done.is_whole:
        note("start the broker; its jobs are as they were")
        return
    if done.former:
        note(f"the queue in {done.former} had changed since the backup; its uploads have come too")
    if done.out_of_reach:
        note(f"uploads were not brought from the database: {done.out_of_reach}")
        note("start no other head on that database, or two brokers would run the same jobs")
    note("start the broker, look at `taskq list`, and `taskq release` the jobs that should run")
    if done.revoked is None:
        note("nothing here says which keys were revoked since the backup: check `taskq members`")
    elif done.revoked:
        note(f"revoked since the backup, and staying so: {', '.join(done.revoked)}")
