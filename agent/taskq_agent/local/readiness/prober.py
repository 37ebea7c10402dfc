"""The process that tries one service, as its user, until it is ready or the agent hangs up."""

import encodings.idna  # noqa: F401  (connecting would import it once we have lost the right to)
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException

from msgspec import Struct

from taskq_agent.account import Account
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.local.user_files import Files
from taskq_protocol.host import tcp_table
from taskq_protocol.host.spawning import set_process_name
from taskq_protocol.messages.attempts import Endpoint, LogExtent, Probed
from taskq_protocol.wire.codec import pack, unpack

_LOOPBACK = ("127.0.0.1", "::1")
_ANSWER_SECONDS = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_BIND_SECONDS = 1.0  # servers often say that they listen just before they do
_CHUNK_BYTES = 1 << 20


class Errand(Struct):
    key: str
    account: Account
    port: int
    ready: str
    log: LogExtent


class _NotYet(Exception):
    """Its words are shown to everyone, so they quote nothing of the job's."""


def main(_arguments: list[str]) -> None:
    set_process_name("taskq-prober")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with socket.socket(fileno=0) as agent, suppress(ConnectionError):
        errand = unpack(agent.recv(MESSAGE_BYTES), Errand)
        probe = _probe_for(errand, Files(errand.account))
        told, pause = None, _FIRST_PAUSE
        while True:
            try:
                agent.send(pack(Probed(errand.key, probe())))
                return
            except _NotYet as problem:
                if told != str(problem):
                    agent.send(pack(Probed(errand.key, problem=(told := str(problem)))))
            if select.select([agent], [], [], pause)[0]:
                return
            pause = min(pause * 1.2, _LONGEST_PAUSE)


def _probe_for(errand: Errand, files: Files) -> Callable[[], Endpoint]:
    kind, _, detail = errand.ready.partition(":")
    if kind == "log":
        return _LogSearch(files, errand.log, detail, errand.port).probe
    return partial(_get, errand.port, detail) if kind == "http" else partial(_find, errand.port)


def _find(port: int) -> Endpoint:
    """Root's listener may be the job's, as those that Docker publishes are."""
    listeners = tcp_table.listeners(port)
    own = [each.address for each in listeners if each.uid in (os.geteuid(), 0)]
    if len(own) < len(listeners):
        raise _NotYet("another user's program has taken its port")
    for address in sorted(own, key=lambda it: (not it.is_unspecified, it.is_loopback)):
        # One that listens everywhere on IPv6 mostly takes IPv4 too.
        for host in _LOOPBACK if address.is_unspecified else [str(address)]:
            with suppress(OSError), socket.create_connection((host, port), _ANSWER_SECONDS):
                return Endpoint(host, everywhere=address.is_unspecified and host == _LOOPBACK[0])
    raise _NotYet("nothing listens on its $TASKQ_PORT")


def _get(port: int, path: str) -> Endpoint:
    endpoint = _find(port)
    try:
        with closing(HTTPConnection(endpoint.host, port, timeout=_ANSWER_SECONDS)) as connection:
            connection.request("GET", path)
            status = connection.getresponse().status
    except (OSError, HTTPException):
        raise _NotYet("it listens, but gives no answer in HTTP") from None
    if not 200 <= status < 300:
        raise _NotYet(f"its --ready path answers with status {status}")
    return endpoint


class _LogSearch:
    """From where this attempt began to write."""

    def __init__(self, files: Files, log: LogExtent, text: str, port: int) -> None:
        self._files, self._log, self._port = files, log, port
        self._path, self._offset = (log.copy or log).path, (log.copy or log).start
        self._text = text.encode(errors="surrogateescape")
        self._found_at: float | None = None

    def probe(self) -> Endpoint:
        if self._found_at is None and not self._has_text():
            raise _NotYet("its log does not have the text of --ready")
        self._found_at = self._found_at or time.monotonic()
        try:
            return _find(self._port)
        except _NotYet:
            if time.monotonic() < self._found_at + _BIND_SECONDS or tcp_table.listeners(self._port):
                raise
        return Endpoint(_LOOPBACK[0], everywhere=True)  # it may serve by other means than TCP

    def _has_text(self) -> bool:
        try:
            with open(self._files.open(self._path, os.O_RDONLY), "rb") as file:
                while True:
                    chunk = os.pread(file.fileno(), _CHUNK_BYTES, self._offset)
                    if self._text in chunk:
                        return True
                    self._offset += max(0, len(chunk) - len(self._text) + 1)
                    if len(chunk) < _CHUNK_BYTES:
                        return False
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._path != self._log.path:
                # A copy is dropped when it grows large, or its disk fills.
                self._path, self._offset = self._log.path, self._log.start
                return self._has_text()
            raise _NotYet(f"its log cannot be read: {error.strerror}") from None
