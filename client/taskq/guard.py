"""A process that cancels jobs which are of no use without their caller, even after a SIGKILL."""

import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from taskq.connection import Connection
from taskq.discovery import Route
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.home import Home
from taskq_protocol.host.spawning import own_command, set_process_name
from taskq_protocol.messages.requests import Cancel, Changed
from taskq_protocol.wire.keys import load_credentials

_PATIENCE_SECONDS = 30.0  # a standby may have to take over first


class Guard:
    """It cancels the jobs that it watches when the block, or this process, ends."""

    def __init__(self, route: Route) -> None:
        self._process = subprocess.Popen(
            own_command(__name__, "login" if route.login else "socket", *route.home.arguments),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            self._process.communicate()

    def watch(self, ids: Iterable[str]) -> None:
        self._tell("+", ids)

    def forget(self, ids: Iterable[str]) -> None:
        self._tell("-", ids)

    def dismiss(self) -> None:
        with self:
            self._process.kill()

    def _tell(self, sign: str, ids: Iterable[str]) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.writelines(f"{sign} {id}\n".encode() for id in ids)


def main(arguments: list[str]) -> None:
    set_process_name("taskq-guard")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it goes to all, if the caller is itself a job
    ids: set[str] = set()
    for sign, id in map(str.split, sys.stdin):
        (ids.add if sign == "+" else ids.discard)(id)
    if not ids:
        return
    with suppress(TaskqError):  # then each job ends as it starts, when it finds no caller
        home = Home.from_arguments(arguments[1:])
        login = load_credentials(home.login_key) if arguments[0] == "login" else None
        route = Route(home, login=login)
        connection = Connection(route, timeout=_PATIENCE_SECONDS, notify=lambda _: None)
        connection.call(Cancel(ids=sorted(ids)), Changed)
        connection.close()
