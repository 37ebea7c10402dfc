"""Starting a job's command, and saying plainly why if it cannot be."""

import errno
import os
import signal
from typing import Any

_ALL_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_MESSAGE_END = 500


class LaunchFailure(Exception):
    """`unfit` marks a fault of this node's, which another may not have."""

    def __init__(self, message: str, *, unfit: bool = False) -> None:
        # It quotes the job, whose words can be far longer than a keeper's record may be.
        if len(message) > 2 * _MESSAGE_END:
            message = f"{message[:_MESSAGE_END]}...{message[-_MESSAGE_END:]}"
        super().__init__(message)
        self.unfit = unfit


def spawn(program: str, command: list[str], environment: dict[str, str], log: int) -> int:
    """Starts `command` in the current folder and a new session, and returns its pid."""
    options: dict[str, Any] = {
        "file_actions": [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, log, 1),
            (os.POSIX_SPAWN_DUP2, log, 2),
        ],
        "setsid": True,
        "setsigmask": (),
        "setsigdef": _ALL_SIGNALS,
    }
    try:
        try:
            return os.posix_spawn(program, command, environment, **options)
        except OSError as error:
            command = [*_interpreter(program, error), program, *command[1:]]
        if not os.path.exists(command[0]):
            raise LaunchFailure(f"{program} needs the interpreter {command[0]}, which is missing")
        return os.posix_spawn(command[0], command, environment, **options)
    except FileNotFoundError:
        raise LaunchFailure(f"program not found: {program}") from None
    except OSError as error:
        why = "it is a folder" if os.path.isdir(program) else error.strerror
        raise LaunchFailure(f"cannot run {program}: {why}") from None
    except ValueError as error:
        raise LaunchFailure(f"cannot run {program}: {error}") from None


def find_program(program: str, environment: dict[str, str]) -> str:
    for folder in () if "/" in program else environment.get("PATH", os.defpath).split(":"):
        candidate = os.path.join(folder or ".", program)
        if os.path.isfile(candidate) and os.access(candidate, os.X_OK):
            return candidate
    if "/" in program and not _is_missing(program):
        return program
    if os.path.isfile(program):  # `taskq submit train.sh`, as with sbatch
        return f"./{program}"
    hint = " (for a shell command, use -c)" if " " in program else ""
    raise LaunchFailure(f"program not found: {program}{hint}")


def _is_missing(path: str) -> bool:
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError)
    return False


def _interpreter(program: str, refusal: OSError) -> list[str]:
    """What runs a script that the kernel refused: for its mode, its line ends or no #! line."""
    if refusal.errno not in (errno.EACCES, errno.ENOEXEC, errno.ENOENT):
        raise refusal
    if not os.path.isfile(program):
        raise refusal
    with open(program, "rb") as script:
        first = script.readline(4096).removeprefix(b"\xef\xbb\xbf")
    if first.startswith(b"#!") and (words := first[2:].strip().split(None, 1)):
        return [os.fsdecode(word) for word in words]
    if refusal.errno == errno.ENOEXEC and b"\0" not in first:
        return ["/bin/sh"]
    if refusal.errno == errno.EACCES:
        raise LaunchFailure(f"cannot run {program}: it is not executable, and has no #! line")
    raise refusal
