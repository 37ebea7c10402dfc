"""The `taskq` command's own options, and its commands, each loaded when it is named."""

import os
from importlib import import_module
from typing import Annotated, Any

import typer

from taskq import __version__
from taskq_cli.commands import COMMANDS
from taskq_cli.parsing import Command, Group, new_app
from taskq_protocol.host.spawning import importing


class _LazyGroup(Group):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name].partition(":")
        with importing():
            app = target = getattr(import_module(f"taskq_cli.commands.{module}"), attribute)
        if not isinstance(target, typer.Typer):
            app = new_app()
            app.command(cmd_name, cls=Command)(target)
        return typer.main.get_command(app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"taskq {__version__}")
        raise typer.Exit


root_app = new_app(cls=_LazyGroup, add_completion=True)


@root_app.callback()
def _taskq(
    personal: Annotated[
        bool, typer.Option("--personal", help="Use your personal server, not a shared broker.")
    ] = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A job queue for people who share GPUs.

    \b
      taskq submit --gpus 2 python train.py
      taskq list
      taskq logs -f 1
    """


def invoke(arguments: list[str]) -> int:
    root = typer.main.get_command(root_app)
    if os.environ.get("_TASKQ_COMPLETE"):
        root.main(prog_name="taskq")
    try:
        with root.make_context("taskq", arguments) as context:
            root.invoke(context)
    except typer.Exit as leaving:
        return leaving.exit_code
    return 0
