"""`taskq compat`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from taskq import InvalidInput
from taskq.text import note, tell
from taskq.values import path
from taskq_cli.installing import slurm_commands
from taskq_cli.output import print_result
from taskq_cli.parameters import is_personal
from taskq_cli.parsing import Command, new_app
from taskq_protocol.slurm.launchers import COMMANDS

compat = new_app(name="compat")


@compat.callback()  # without one, Typer makes a group's only command the group itself
def _compat() -> None:
    """Run what was written for Slurm on taskq's own nodes."""


@compat.command(cls=Command)
def slurm(
    ctx: typer.Context,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="It is made if need be.")],
) -> None:
    """Put sbatch, srun, squeue and Slurm's other commands in DIR.

    It replaces only files that it wrote itself.

    \b
      taskq compat slurm ~/.local/bin
    """
    if is_personal(ctx):
        raise InvalidInput(
            "Slurm's commands take no --personal; they find the broker that `taskq` finds",
            "for a server apart, set TASKQ_HOME wherever you run them",
        )
    place = Path(path("DIR", folder)).absolute()
    slurm_commands.write(place)
    print_result(f"wrote {', '.join(COMMANDS)} in {place}")
    standing = slurm_commands.standing(place, os.environ.get("PATH", os.defpath))
    if standing.beaten_by:
        tell("warning", f"{standing.beaten_by} is not taskq's, and comes first on your PATH")
    if standing.beaten_by or not standing.is_on_path:
        tell("hint", f"to use them, run: {slurm_commands.path_line(place)}")
    elif standing.hides:
        note(f"they come before {standing.hides} on your PATH; relays still use that")
