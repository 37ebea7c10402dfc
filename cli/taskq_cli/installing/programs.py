"""Running the system's tools."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from taskq_protocol.errors import TaskqError


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Returns what it printed, or raises the last line of its complaint."""
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=env, cwd="/"
    )
    if done.returncode:
        complaint = done.stderr.strip().rpartition("\n")[2]
        raise TaskqError(complaint or f"{command[0]} ended with status {done.returncode}")
    return done.stdout.strip()
