"""The agent's child processes, each on a socket that keeps messages apart."""

import os
import select
import shlex
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from taskq_agent import directory, processes
from taskq_agent.errands import Unanswered
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.loop import Loop
from taskq_agent.shortages import is_shortage
from taskq_protocol.host.spawning import own_command

_HELD_BACK = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_SG_SECONDS = 3.0


class GroupRefused(Exception):
    """The agent is not root, and `sg` did not help it into the group."""


class Line:
    """A connection to another of our processes."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[[bytes], None],
        on_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self._loop, self._socket = loop, connection
        self._on_message, self._on_exit = on_message, on_exit
        connection.setblocking(False)
        loop.watch(connection.fileno(), self._read)

    @property
    def connected(self) -> bool:
        return self._socket.fileno() >= 0

    def send(self, message: bytes, descriptors: Sequence[int] = ()) -> bool:
        try:
            socket.send_fds(self._socket, [message], descriptors)
        except OSError:
            return False
        return True

    def dismiss(self) -> None:
        """Closes the socket. A child exits when it has finished what it is doing."""
        if self.connected:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()

    def drain(self) -> None:
        """Handles all that has come, of which a turn of the loop handles only the first."""
        while self.connected and self._has_message():
            self._read()

    def _has_message(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def _read(self) -> None:
        try:
            message = self._socket.recv(MESSAGE_BYTES)
        except (BlockingIOError, ConnectionResetError):  # a reset comes ahead of its last messages
            return
        except OSError:
            message = b""
        if message:
            self._on_message(message)
        else:
            self.dismiss()
            self._on_exit()


class Child(Line):
    """Runs `module.main(arguments)`, with the socket as its standard input.

    It starts in a session of its own with signals blocked, so none finds it unready.
    """

    def __init__(
        self,
        loop: Loop,
        module: str,
        arguments: Sequence[str] = (),
        *,
        on_message: Callable[[bytes], None],
        on_exit: Callable[[], None],
        environment: Mapping[str, str] | None = None,
        gid: int | None = None,
        stderr: int = subprocess.DEVNULL,
    ) -> None:
        """A child that wants another `gid` takes it itself, unless it lacks the right to."""
        if environment is None:
            environment = least_environment()
        command = own_command(module, *arguments)
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs, ExitStack() as undo:
            undo.callback(ours.close)
            if gid is None or os.geteuid() == 0 or gid == os.getegid():
                pid = _spawn(command, environment, theirs, stderr)
            else:
                pid = _spawn_in_group(command, environment, theirs, gid)
            undo.pop_all()
        self.process = processes.child(pid)
        super().__init__(loop, ours, on_message, on_exit)

    def kill(self) -> None:
        self.dismiss()
        with suppress(OSError):  # it exits by itself, unless it hangs
            self.process.signal(signal.SIGKILL)


def least_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}


def _spawn(
    command: list[str], environment: Mapping[str, str], stdin: socket.socket, stderr: int
) -> int:
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _HELD_BACK)
    try:
        # It may outlive us, and must not hold open a pipe that someone reads.
        streams = {"stdin": stdin, "stdout": subprocess.DEVNULL, "stderr": stderr}
        return processes.start(command[0], command, env=environment, **streams)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def _spawn_in_group(
    command: list[str], environment: Mapping[str, str], stdin: socket.socket, gid: int
) -> int:
    """Through the setuid `sg`, which drops some variables, and may or may not fork."""
    words = shlex.join(["env", "-i", *(f"{k}={v}" for k, v in environment.items()), *command])
    ignored = " ".join(number.name.removeprefix("SIG") for number in _HELD_BACK)
    script = f"trap '' {ignored}; exec 3<&0; {words} <&3 3<&- >/dev/null 2>&1 & echo $!"
    try:
        group = directory.group_name(gid)
        done = subprocess.run(
            ["sg", group, "-c", script],
            stdin=stdin.fileno(),
            capture_output=True,
            start_new_session=True,
            timeout=_SG_SECONDS,
        )
    except (OSError, KeyError, subprocess.TimeoutExpired) as error:
        if isinstance(error, Unanswered | BlockingIOError) or is_shortage(error):
            raise
        why = "`sg` asks for a password" if isinstance(error, subprocess.TimeoutExpired) else error
        raise GroupRefused(f"cannot change to the group {gid}: {why}") from None
    if not done.stdout.strip().isdigit():
        raise GroupRefused(
            f"cannot change to the group {group}: {os.fsdecode(done.stderr).strip()}"
        )
    return int(done.stdout)


def reap() -> None:
    processes.reap()
