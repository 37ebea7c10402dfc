"""The script that a command names, as it is on this machine now."""

import os
import re
from codecs import BOM_UTF8
from contextlib import suppress
from typing import NamedTuple

from taskq.text import local_text
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from taskq_protocol.values import scripts
from taskq_protocol.values.paths import is_within

_FIRST_BYTES = 512
# Only names such as these are looked for on the PATH, which spares most submits the search.
_SCRIPT_SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")


class ScriptFile(NamedTuple):
    name: str  # as in the command
    text: bytes  # cut off just past the limit on a batch script
    is_shell: bool  # a shell would run it
    is_installed: bool  # it is a program of this machine, and not the user's own work


def named_script(spec: JobSpec, search_path: str) -> ScriptFile | None:
    """Of `train.sh`, `./train.sh` or `bash -e train.sh`, unless another file would run."""
    position = scripts.script_position(spec.command)
    name = spec.command[position]
    path = os.path.join(spec.cwd, name)
    if not (text := read_script(path)) or b"\0" in text:
        return None
    path = local_text(path)
    if not position and "/" not in name and _is_shadowed(name, path, spec.cwd, search_path):
        return None
    can_run = text.startswith(b"#!") or os.access(path, os.X_OK)
    return ScriptFile(
        name,
        text,
        is_shell=bool(position) or (can_run and scripts.is_shell_script(text)),
        is_installed=_is_installed(name, path, spec.cwd, search_path),
    )


def has_sbatch_lines(text: bytes) -> bool:
    """They count only before the first command."""
    if b"#SBATCH" not in text:
        return False
    first = re.search(rb"(?m)^(?:#SBATCH|[^\S\n]*[^#\s])", text.removeprefix(BOM_UTF8))
    return first is not None and first[0] == b"#SBATCH"


def text_for_nodes(spec: JobSpec, position: int, search_path: str) -> bytes:
    """Of the file that this word of the command would run on a node, if that is text."""
    name = spec.command[position]
    path = os.path.join(spec.cwd, name)
    if not position and "/" not in name and (name.endswith(_SCRIPT_SUFFIXES) or _is_file(path)):
        path = _on_the_path(name, spec.cwd, search_path) or path
    if spec.image and not any(is_within(path, it) for it in (spec.cwd, os.path.expanduser("~"))):
        return b""  # it is the image's own
    text = read_script(path)
    return b"" if b"\0" in text else text


def refuse_swept_scripts(spec: JobSpec, position: int, array: ArraySpec) -> None:
    """The tasks of an array ask for the same, so they cannot each obey a script of their own."""
    for key, values in array.sweep.items():
        if f"{{{key}}}" in spec.command[position]:
            name = spec.command[position].replace(f"{{{key}}}", values[0])
            if has_sbatch_lines(read_script(os.path.join(spec.cwd, name))):
                raise InvalidInput(
                    f"--sweep chooses the script, and {name} has #SBATCH lines",
                    "submit each script by itself",
                )


def _is_file(path: str) -> bool:
    return os.path.isfile(local_text(path))


def read_script(path: str, most: int = limits.BATCH_SCRIPT_BYTES) -> bytes:
    """A little more than `most`, but of a binary only its start. Empty if there is no such file."""
    with suppress(OSError):
        if _is_file(path):
            with open(local_text(path), "rb") as file:
                head = file.read(_FIRST_BYTES)
                return head if b"\0" in head else head + file.read(most)
    return b""


def _is_shadowed(name: str, path: str, cwd: str, search_path: str) -> bool:
    """A program on the PATH comes before a file in the job's folder."""
    found = _on_the_path(name, cwd, search_path)
    return found is not None and not os.path.samefile(found, path)


def _on_the_path(name: str, cwd: str, search_path: str) -> str | None:
    paths = (os.path.join(cwd, folder, name) for folder in search_path.split(":"))
    return next((path for path in paths if _is_file(path) and os.access(path, os.X_OK)), None)


def _is_installed(name: str, path: str, cwd: str, search_path: str) -> bool:
    if not os.path.isabs(name) or name.startswith(os.path.join(cwd, "")):
        return False
    return os.path.dirname(name) in search_path.split(":") or os.stat(path).st_uid != os.geteuid()
