"""Starting a job's command, and saying plainly why if it cannot be."""

import errno
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from taskq_agent import processes
from taskq_agent.local.forks import Adjustments
from taskq_agent.shortages import is_shortage
from taskq_protocol.values import scripts

_MESSAGE_END = 500
_HEAD_BYTES = 16 << 10


class LaunchFailure(Exception):
    """`cause` says whose fault it is, as in the record's `End`."""

    def __init__(self, message: str, cause: str = "launch") -> None:
        # It quotes the job, whose words can be far longer than a keeper's record may be.
        if len(message) > 2 * _MESSAGE_END:
            message = f"{message[:_MESSAGE_END]}...{message[-_MESSAGE_END:]}"
        super().__init__(message)
        self.cause = cause

    @classmethod
    def of(cls, error: Exception, what: str, cause: str = "launch") -> "LaunchFailure":
        why = getattr(error, "strerror", None) or error
        return cls(f"{what}: {why}", "shortage" if is_shortage(error) else cause)


def spawn(
    program: str,
    command: list[str],
    environment: dict[str, str],
    streams: Sequence[int],
    adjustments: Adjustments,
) -> int:
    """Starts `command` in the current folder and a new session, and returns its pid.

    `streams` are its input, its output, and its errors if those go elsewhere.
    No signal is blocked meanwhile, so the caller must handle those that would end it.
    """
    options: dict[str, Any] = {
        "env": environment,
        "stdin": streams[0],
        "stdout": streams[1],
        "stderr": streams[-1],
        "preexec_fn": (lambda: [step() for step in adjustments]) if adjustments else None,
    }
    if position := scripts.script_position(command):
        with suppress(OSError, ValueError):  # the shell will say so itself
            _refuse_line_ends(command[position], _head(command[position]))
    blocked = signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        try:
            return processes.start(program, command, **options)
        except OSError as error:
            command = [*_interpreter(program, error), program, *command[1:]]
        if not os.path.exists(command[0]):
            raise LaunchFailure(f"{program} needs the interpreter {command[0]}, which is missing")
        return processes.start(command[0], command, **options)
    except FileNotFoundError:
        raise LaunchFailure(f"program not found: {program}") from None
    except OSError as error:
        if is_shortage(error) or error.errno == errno.EAGAIN:
            raise LaunchFailure.of(error, "cannot start a process", "shortage") from None
        why = "it is a folder" if os.path.isdir(program) else error.strerror
        raise LaunchFailure(f"cannot run {program}: {why}") from None
    except (ValueError, subprocess.SubprocessError) as error:
        raise LaunchFailure(f"cannot run {program}: {error}") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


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
    head = _head(program)
    if scripts.is_shell_script(head):
        _refuse_line_ends(program, head)
    if words := scripts.interpreter_of(head):
        return words
    if refusal.errno == errno.ENOEXEC and scripts.is_shell_script(head):
        return ["/bin/sh"]
    if refusal.errno == errno.EACCES:
        raise LaunchFailure(f"cannot run {program}: it is not executable, and has no #! line")
    raise refusal


def _head(script: str) -> bytes:
    if not os.path.isfile(script):
        return b""
    with open(script, "rb") as file:
        return file.read(_HEAD_BYTES)


def _refuse_line_ends(script: str, head: bytes) -> None:
    if problem := scripts.line_end_problem(script, head):
        raise LaunchFailure(f"{problem}; {scripts.line_end_remedy(script)}")
