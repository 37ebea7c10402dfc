"""One file for each attempt, which says how far its hooks have come. It outlives any agent.

Its lines are JSON objects, and later ones amend earlier ones.
"""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from taskq_agent.descriptors import write_all
from taskq_protocol.host.files import sync_folder

VERSION = 1


def began(hook: str) -> str:
    return f"{hook}_began"


def ended(hook: str) -> str:
    return f"{hook}_ended"


def read(path: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for line in path.read_bytes().split(b"\n"):
        with suppress(ValueError, TypeError):
            fields.update(json.loads(line))
    return fields


class Receipt:
    """Held by one runner at a time, until it exits."""

    def __init__(self, path: Path) -> None:
        """Waits for the runner that has it, which may be an earlier agent's."""
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path = path
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.fields = read(path)

    def note(self, fields: dict[str, Any]) -> None:
        """On a new line, since a full disk may have cut the last one short."""
        write_all(self._file, b"\n" + json.dumps(fields).encode())

    def sync(self) -> None:
        os.fsync(self._file)
        sync_folder(self._path.parent)

    def empty(self) -> None:
        os.ftruncate(self._file, 0)
        self.fields = {}
