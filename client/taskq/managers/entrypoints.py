"""A task's entry point, which is a script file if one has that name, and else a shell command."""

import os
from pathlib import Path

from taskq.managers.base import PathText
from taskq_protocol.errors import InvalidInput


def script_at(entrypoint: PathText) -> Path | None:
    if os.path.isfile(entrypoint):
        return Path(entrypoint).absolute()
    if not isinstance(entrypoint, str):
        raise InvalidInput(f"there is no script {os.fspath(entrypoint)}")
    return None


def read_script(script: Path, size: int = -1) -> bytes:
    try:
        with script.open("rb") as file:
            return file.read(size).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InvalidInput(f"cannot read {script}: {error.strerror}") from None
