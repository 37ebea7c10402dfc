"""Runs one of Slurm's commands, and turns whatever stops it into an exit code."""

import io
import sys
from importlib import import_module
from typing import NoReturn

from taskq import TaskqError
from taskq_cli.slurm.errors import Failure, error, say, write
from taskq_cli.slurm.version import VERSION_LINE
from taskq_cli.standard_streams import prepare_streams, settle_streams
from taskq_cli.stopping import exit_code_of
from taskq_protocol.host.spawning import importing
from taskq_protocol.slurm.launchers import COMMANDS


def main(arguments: list[str]) -> NoReturn:
    """The first of `arguments` is the command's name."""
    prepare_streams()
    _buffer_output()
    code = run(arguments)
    settle_streams()
    sys.exit(code)


def run(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in COMMANDS:
        write(f"error: --slurm takes one of {', '.join(COMMANDS)}")
        return 2
    sys.argv = list(arguments)
    try:
        return exit_code_of(lambda: _invoke(arguments[0], arguments[1:]), _report)
    except Failure as failure:
        failure.report()
        return failure.code


def _report(problem: TaskqError) -> int:
    error(problem.message)
    if problem.hint:
        say(f"hint: {problem.hint}")
    return 1


def _buffer_output() -> None:
    """Even with PYTHONUNBUFFERED, or `scontrol show hostnames | head -1` fails under pipefail."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(write_through=False, line_buffering=sys.stdout.isatty())


def _invoke(name: str, arguments: list[str]) -> int:
    if arguments in (["-V"], ["--version"]):
        print(VERSION_LINE)
        return 0
    with importing():
        command = import_module(f"taskq_cli.slurm.{name}")
    code: int = command.run(arguments)
    return code
