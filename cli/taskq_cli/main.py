"""The entry point: it runs one command, and turns whatever stops it into an exit code.

It imports little until it knows which kind of command that is.
"""

import sys

from taskq_cli.standard_streams import prepare_streams, settle_streams
from taskq_cli.stopping import exit_code_of
from taskq_protocol.errors import BrokerUnavailable, InvalidInput, TaskqError, WaitTimeout
from taskq_protocol.host.spawning import exiting_at_once, importing, run_main
from taskq_protocol.values.targets import without_targets

_EXIT_CODES = {InvalidInput: 2, BrokerUnavailable: 3, WaitTimeout: 124, TaskqError: 1}


def main() -> None:
    match sys.argv[1:2]:
        case ["--slurm"]:  # what `taskq compat slurm` wrote names this, so it stays
            run_main("taskq_cli.slurm.entry", sys.argv[2:])
        case ["--snapshot-service"]:  # queued jobs name this, so it stays
            del sys.argv[1]
            with importing():
                from taskq import snapshot_service
            snapshot_service.main()
        case _:
            with exiting_at_once():
                prepare_streams()
                code = run(sys.argv[1:])
                settle_streams()
                sys.exit(code)


def run(arguments: list[str]) -> int:
    with importing():
        from taskq.text import tell
        from taskq_cli.root import invoke

    def report(error: TaskqError) -> int:
        tell("error", without_targets(error.message, arguments))
        if error.hint:
            tell("hint", without_targets(error.hint, arguments))
        return next(code for kind, code in _EXIT_CODES.items() if isinstance(error, kind))

    return exit_code_of(lambda: invoke(arguments), report)
