"""A holder's line to its keeper, and the waits that end when it closes. Part of the holder."""

import fcntl
import json
import os
import re
import select
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from taskq_agent.descriptors import last_text
from taskq_agent.local.programs import LaunchFailure

_LOOK_SECONDS = 0.02
_LOCK_SECONDS = 0.1
_QUOTED_BYTES = 8 << 10
_VERDICT = r"(?m)^(Error|ERROR|FATAL):"  # what comes before it is progress and warnings


class Dismissed(Exception):
    """The keeper has no more use for the container, or is dead."""


class Line:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def tell(self, **news: Any) -> None:
        with suppress(OSError):
            self._connection.send(json.dumps(news).encode())

    def pause(self, seconds: float | None = _LOOK_SECONDS) -> None:
        if select.select([self._connection], [], [], seconds)[0]:
            raise Dismissed

    def lock(self, descriptor: int, kind: int) -> None:
        while not try_lock(descriptor, kind):
            self.pause(_LOCK_SECONDS)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False


class Call:
    """One run of a runtime. Its input never ends, so a shell that reads it stays."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str], folder: str) -> None:
        self._output, self._errors = _unnamed_file(folder), _unnamed_file(folder)
        self._process = subprocess.Popen(
            command, env=variables, stdin=subprocess.PIPE, stdout=self._output, stderr=self._errors
        )

    def finish(self, line: Line | None) -> str:
        """Returns the last word that it printed. Without a `line` it cannot be interrupted."""
        while line and self._process.poll() is None:
            line.pause()
        if self._process.wait():
            raise self._failure()
        return "".join(_tail(self._output).split()[-1:])

    def await_pid(self, line: Line) -> int:
        """The one that it prints as `pid N`. It may go on running."""
        while True:
            ended = self._process.poll() is not None
            if found := re.search(r"(?m)^pid (\d+)\n", _tail(self._output)):
                return int(found[1])
            if ended:
                raise self._failure()
            line.pause()

    def _failure(self) -> LaunchFailure:
        said = _tail(self._errors)
        verdict = re.search(_VERDICT, said)
        said = said[verdict.start() :] if verdict else "\n".join(said.splitlines()[-3:])
        status = self._process.returncode
        silence = f"it exited with code {status}" if status >= 0 else f"killed by signal {-status}"
        return LaunchFailure(" ".join(said.split()) or silence)


def _unnamed_file(folder: str) -> IO[bytes]:
    """A daemon that inherited a pipe would hold up its reader."""
    file = open(f"{folder}/output", "x+b", buffering=0)  # noqa: SIM115
    os.unlink(file.name)
    return file


def _tail(file: IO[bytes]) -> str:
    return last_text(file.fileno(), _QUOTED_BYTES)
