"""Starting more processes where a job's command runs."""

import errno
import fcntl
import os
import pwd
import signal
import termios
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    from taskq_protocol.host.namespaces import Entrance


_NOT_RUNNABLE, _NOT_FOUND = 126, 127
_IUTF8 = 0o40000
_NO_LOGIN = ("nologin", "false")
_SH, _BASH = "/bin/sh", "/bin/bash"


class Interior(NamedTuple):
    """What the command has, and a fork of its keeper lacks."""

    environment: dict[str, str]
    entrance: "Entrance | None"
    folder: str | None = None  # if it has moved
    remark: str | None = None

    def start(self, command: list[str], streams: Sequence[int], term: str | None = None) -> int:
        """In a session of its own. No command is a shell. A failure shows as it would in one."""
        if pid := os.fork():
            return pid
        status = _NOT_RUNNABLE
        try:
            os.setsid()
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            if os.isatty(0):
                fcntl.ioctl(0, termios.TIOCSCTTY)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            if self.entrance:
                self.entrance.enter()
            if self.folder:
                with suppress(OSError):
                    os.chdir(self.folder)
            if self.remark:
                _say(self.remark)
            command = self._resolved(command)
            _become(command, self.environment | ({"TERM": term} if term else {}))
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", None) or error
            if isinstance(error, FileNotFoundError | NotADirectoryError):
                status, why = _NOT_FOUND, "it was not found"
            program = next(iter(command), "a shell")
            hint = " (for a shell command, use sh -c)" * (status == _NOT_FOUND and " " in program)
            _say(f"cannot run {program}: {why}{hint}")
        finally:
            os._exit(status)

    def _resolved(self, command: list[str]) -> list[str]:
        if command[:2] == [_BASH, "-c"] and not os.path.exists(_BASH):
            return [_SH, *command[1:]]
        if command:
            return command
        if self.entrance:  # the home's .bashrc is for the node, and would hide the image's programs
            return [_BASH, "--norc"] if os.path.exists(_BASH) else [_SH]
        return [next((each for each in self._shells() if os.access(each, os.X_OK)), _SH)]

    def _shells(self) -> Iterator[str]:
        yield self.environment.get("SHELL", "")
        with suppress(KeyError):
            if os.path.basename(own := pwd.getpwuid(os.geteuid()).pw_shell) not in _NO_LOGIN:
                yield own
        yield _BASH


def _say(text: str) -> None:
    os.write(2, os.fsencode(f"taskq: {text}\n"))


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    os.execve(_SH, [_SH, "-c", 'exec "$@"', "sh", *command], environment)  # a script with no #!


def open_terminal(window: dict[str, Any]) -> tuple[int, int]:
    """Our end, and the command's."""
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[0] |= _IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    termios.tcsetwinsize(ours, (window["rows"], window["columns"]))
    return ours, theirs
