"""Putting the launchers of Slurm's commands in a folder of the user's choice."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from taskq import InvalidInput, Refused
from taskq_cli.installing.lasting import lasting_command
from taskq_protocol.host.files import write_durably
from taskq_protocol.slurm.launchers import COMMANDS, is_launcher, launcher_text, on_path


class Standing(NamedTuple):
    """Of a folder on the PATH, against real Slurm."""

    is_on_path: bool
    beaten_by: str | None
    hides: str | None


def write(folder: Path) -> None:
    """Nothing is written unless all can be."""
    if os.pathsep in str(folder):
        raise InvalidInput(f"{folder} has a colon, and so cannot be on a PATH", "choose another")
    if os.path.lexists(folder) and not folder.is_dir():
        raise Refused(f"{folder} is not a folder", "choose another")
    if foreign := [name for name in COMMANDS if _is_foreign(folder / name)]:
        raise Refused(
            f"{folder} has {', '.join(foreign)} already, which taskq did not write",
            "choose another folder, and put it first on your PATH; nothing was changed",
        )
    folder.mkdir(parents=True, exist_ok=True)
    start = [*lasting_command(), "--slurm"]
    for name in COMMANDS:
        text = launcher_text(name, start, otherwise=["taskq", "--slurm"])
        write_durably(folder / name, os.fsencode(text), 0o755)


def _is_foreign(file: Path) -> bool:
    return file.is_symlink() or (file.exists() and not is_launcher(file))


def standing(folder: Path, path: str) -> Standing:
    found = [on_path(name, path) for name in COMMANDS]
    return Standing(
        is_on_path=any(Path(each).parent.samefile(folder) for each in found[0]),
        beaten_by=next((it[0] for it in found if it and not is_launcher(it[0])), None),
        hides=next((each for it in found for each in it[1:] if not is_launcher(each)), None),
    )


def path_line(folder: Path) -> str:
    return f'export PATH={shlex.quote(str(folder))}:"$PATH"'
