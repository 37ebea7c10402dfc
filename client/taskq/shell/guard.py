"""A process that takes a shell out of the queue if its caller goes, even by SIGKILL."""

import subprocess
import sys
from contextlib import suppress
from typing import Self

from taskq.connection import Connection
from taskq.discovery import Route
from taskq_protocol.errors import TaskqError
from taskq_protocol.home import Home
from taskq_protocol.requests import Cancel, Changed
from taskq_protocol.spawning import own_command, set_process_name

_PATIENCE_SECONDS = 10.0


class Guard:
    """It cancels the job that it watches when the block, or this process, ends."""

    def __init__(self, home: Home) -> None:
        self._process = subprocess.Popen(
            own_command(__name__, *home.arguments),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def watch(self, id: str) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(id.encode())

    def dismiss(self) -> None:
        self._process.kill()


def main(arguments: list[str]) -> None:
    set_process_name("taskq-guard")
    if id := sys.stdin.read():
        route = Route(Home.from_arguments(arguments))
        connection = Connection(route, timeout=_PATIENCE_SECONDS, notify=lambda _: None)
        with suppress(TaskqError):  # then the job ends as it starts, when it finds no caller
            connection.call(Cancel(ids=[id]), Changed)
        connection.close()
