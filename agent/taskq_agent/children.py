"""The agent's child processes, each on a socket that keeps messages apart."""

import os
import signal
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from taskq_agent import processes
from taskq_agent.loop import Loop
from taskq_protocol.spawning import own_command

# Under the size of a socket's default buffer, which bounds one message.
MESSAGE_BYTES = 192 << 10


class Child:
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
    ) -> None:
        self._loop, self._on_message, self._on_exit = loop, on_message, on_exit
        if environment is None:
            environment = {k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"}
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = own_command(module, *arguments)
        with theirs:
            pid = os.posix_spawn(
                command[0],
                command,
                environment,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                    # It may outlive us, and must not hold open a pipe that someone reads.
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setsigmask={signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGHUP},
                setsid=True,
            )
        self.process = processes.child(pid)
        self._socket.setblocking(False)
        loop.watch(self._socket.fileno(), self._read)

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
        """Closes the socket. The child exits when it has finished what it is doing."""
        if self.connected:
            self._loop.unwatch(self._socket.fileno())
            self._socket.close()

    def kill(self) -> None:
        self.dismiss()
        self.process.signal(signal.SIGKILL)

    def _read(self) -> None:
        try:
            message = self._socket.recv(MESSAGE_BYTES)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        if message:
            self._on_message(message)
        else:
            self.dismiss()
            self._on_exit()


def reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
