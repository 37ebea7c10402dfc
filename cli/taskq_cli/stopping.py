"""Turning whatever stops a command into an exit code, for taskq's commands and Slurm's alike."""

import signal
import sys
from collections.abc import Callable

from taskq_protocol.errors import TaskqError


def exit_code_of(command: Callable[[], int], report: Callable[[TaskqError], int]) -> int:
    """`report` tells the user of an error, and returns the code for it."""
    try:
        code = command()
        sys.stdout.flush()
    except TaskqError as error:
        return report(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        cause = error.strerror or str(error)
        return report(TaskqError(f"{error.filename}: {cause}" if error.filename else cause))
    return code
