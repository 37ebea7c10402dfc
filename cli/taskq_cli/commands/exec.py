"""`taskq exec`."""

from typing import Annotated, Any

import typer

from taskq_cli.leaving import leave_at_signals
from taskq_cli.parameters import JobId, Rank, open_client
from taskq_cli.parsing import Command, new_app
from taskq_protocol.host.spawning import shell_status


class _ExecCommand(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """All from the program's name on is its own, even `--rank` and `--help`."""
        before = ["", *args]
        plain = [at for at, it in enumerate(args) if it[:1] != "-" and before[at] != "--rank"]
        if plain[1:] and "--" not in args[: plain[1]]:
            args = [*args[: plain[1]], "--", *args[plain[1] :]]
        return super().parse_args(ctx, args)


execute = new_app()


@execute.command("exec", cls=_ExecCommand)
def _execute(
    ctx: typer.Context,
    id: JobId,
    words: Annotated[list[str] | None, typer.Argument(metavar="[[--] COMMAND [ARG]...]")] = None,
    rank: Rank = 0,
) -> None:
    """Run a command, or a shell, inside a running job, and exit as that did.

    It has the job's user, folder, environment, GPUs, limits and container, and ends with the job.
    """
    leave_at_signals()
    status = open_client(ctx).job(id).exec(words or None, rank=rank).returncode
    raise typer.Exit(shell_status(status))
