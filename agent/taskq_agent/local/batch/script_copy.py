"""Running a script as it was at submit, in a way that lets it find what lies beside its file."""

import os
from codecs import BOM_UTF8
from contextlib import suppress
from shlex import quote

from taskq_protocol.messages.batch import Batch
from taskq_protocol.values import scripts

_ENTER = 'export taskq_folder="$PWD"; cd "$0" && exec "$@"'  # --setup may have left the job's
# Not sh, which would drop the functions that the submitter exports.
_THROUGH_BASH = ("/bin/bash", "-p", "-c", f"set +p; {_ENTER}")
_THROUGH_SH = ("/bin/sh", "-c", _ENTER)


def with_copy(
    command: list[str], batch: Batch, folder: str, cwd: str, *, in_image: bool
) -> list[str]:
    """Called in the job's `cwd`. The copy goes in its private `folder`."""
    if batch.script is None:
        return command
    at, text = len(command) - 1 - batch.arguments, os.fsencode(batch.script)
    before, path, after = command[:at], os.path.join(".", command[at]), command[at + 1 :]
    if batch.from_file and at == scripts.script_position(command):
        is_shell = at or scripts.is_shell_script(text)
        if not is_shell and _is_unchanged(path, text):  # it is read at once, and may import
            return [path, *after]
        if is_shell and scripts.finds_its_folder(batch.script):
            mirror, path = _in_a_mirror(path, text, folder, cwd)
            shell = before or scripts.interpreter_of(text) or ["/bin/sh"]
            has_bash = not in_image and os.path.exists(_THROUGH_BASH[0])
            return [*(_THROUGH_BASH if has_bash else _THROUGH_SH), mirror, *shell, path, *after]
    _write(copy := f"{folder}/slurm_script", text)
    return [*before, copy, *after]


def _is_unchanged(path: str, text: bytes) -> bool:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(len(text) + len(BOM_UTF8) + 1).removeprefix(BOM_UTF8) == text
    return False


def _in_a_mirror(path: str, text: bytes, folder: str, cwd: str) -> tuple[str, str]:
    """The mirror of the job's folder, and the path that leads to the script from either.

    The shell opens the copy from the mirror. The copy's first line goes back to the real folder,
    and from there $0 leads to the user's file.
    """
    first = f'cd {quote(cwd)}; cd "${{taskq_folder:-.}}"; unset taskq_folder OLDPWD'
    if os.path.isabs(path) and b"BASH_SOURCE" not in text:  # which scripts compare with $0
        first += f"; BASH_ARGV0={quote(path)}"
    place, name = os.path.realpath(os.path.dirname(path)), os.path.basename(path)
    mirror = f"{folder}/mirror"
    for each in (place, os.getcwd()):
        os.makedirs(mirror + each, exist_ok=True)
    _write(f"{mirror}{place}/{name}", os.fsencode(f"{{ {first}; }} 2>/dev/null; ") + text)
    return mirror + os.getcwd(), os.path.join(os.path.relpath(place), name)


def _write(path: str, text: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(text)
