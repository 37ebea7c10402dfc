"""How a script or a unit that we write is to start taskq, now and after upgrades."""

import os
import sys
from pathlib import Path

from taskq_cli.installing import releases
from taskq_protocol.host.spawning import own_file


def lasting_command() -> list[str]:
    """Links are not followed: an upgrade points them elsewhere, and deletes what they led to."""
    program = Path(own_file() or sys.argv[0]).absolute()
    if program.is_relative_to(releases.ROOT):
        return [str(releases.COMMAND)]
    if program.suffix != ".py" and program.is_file() and os.access(program, os.X_OK):
        return [str(program)]
    return [sys.executable, "-P", "-m", "taskq_cli"]
