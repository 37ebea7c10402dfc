"""Starting more processes where a job's command runs."""

import errno
import fcntl
import os
import pwd
import select
import signal
import termios
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from taskq_agent.local.forks import rename_fork
from taskq_protocol.host.spawning import close_all_but

if TYPE_CHECKING:
    from taskq_protocol.host.namespaces import Entrance

Steps = Sequence[Callable[[], object]]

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


def fork_inside(name: str, steps: Steps, kept: int, run: Callable[[], int]) -> int:
    """The fork has no descriptor of the keeper's but `kept`, and so no lock on a GPU."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        rename_fork(name)
        for step in steps:
            step()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        close_all_but(0, 1, 2, kept)
        status = run()
    finally:
        os._exit(status)


def open_terminal(window: dict[str, Any]) -> tuple[int, int]:
    """Our end, and the command's."""
    ours, theirs = os.openpty()
    settings = termios.tcgetattr(theirs)
    settings[0] |= _IUTF8
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    termios.tcsetwinsize(ours, (window["rows"], window["columns"]))
    return ours, theirs


class Signals:
    """A descriptor that is readable once one of them has come."""

    def __init__(self, *numbers: int) -> None:
        self._reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)

    def fileno(self) -> int:
        return self._reading

    def take(self) -> set[int]:
        return set(os.read(self._reading, 4096)) if select.select([self], [], [], 0)[0] else set()
