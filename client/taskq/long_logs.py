"""Shortcuts to the rest of a long log. Whatever they do not give is then asked for as usual."""

from collections.abc import Iterator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from threading import Thread

from msgspec.structs import replace

from taskq.connection import Connection
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.log_rests import read_rest
from taskq_protocol.messages.log_rests import LogRest
from taskq_protocol.messages.requests import ReadLog
from taskq_protocol.messages.streams import OpenStream, Pass

_PASS_SECONDS = 2.0
_SILENCE_SECONDS = 15.0
_DISK_SECONDS = 5.0


class Shortcuts:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._fruitless: set[tuple[str, int | None, int]] = set()

    def read(self, request: ReadLog, rest: LogRest) -> Iterator[bytes]:
        """From the file if this process can open it, or else on a stream."""
        log, start = (request.id, request.attempt, request.rank), rest.start
        if log in self._fruitless:
            return
        for piece in _until_the_disk_hangs(rest):
            start += len(piece)
            yield piece
        if start < rest.end:
            for piece in self._streamed(request, replace(rest, start=start)):
                start += len(piece)
                yield piece
        if start < rest.end:
            self._fruitless.add(log)

    def _streamed(self, request: ReadLog, rest: LogRest) -> Iterator[bytes]:
        from taskq.streams import join

        opening = OpenStream(id=request.id, rank=request.rank, purpose="log")
        with suppress(TaskqError):
            admitted = self._connection.call(opening, Pass, _PASS_SECONDS)
            with closing(join(self._connection, admitted)) as stream:
                stream.limit_waits(_SILENCE_SECONDS)
                stream.send(rest)
                yield from stream.pieces()


def _until_the_disk_hangs(rest: LogRest) -> Iterator[bytes]:
    """A thread reads one piece ahead. Not even Ctrl-C would end a read of a dead NFS mount."""
    wanted, read = SimpleQueue[bool](), SimpleQueue[bytes]()

    def serve() -> None:
        pieces = read_rest(rest)
        while wanted.get():
            read.put(next(pieces, b""))

    Thread(target=serve, daemon=True).start()
    try:
        wanted.put(True)
        with suppress(Empty):
            while piece := read.get(timeout=_DISK_SECONDS):
                wanted.put(True)
                yield piece
    finally:
        wanted.put(False)
