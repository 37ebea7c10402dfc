"""Shortcuts to the rest of a long log. Whatever they do not give is then asked for as usual."""

from collections.abc import Iterator
from contextlib import closing, suppress

from msgspec.structs import replace

from taskq.connection import Connection
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.log_rests import read_rest
from taskq_protocol.messages.log_rests import LogRest
from taskq_protocol.messages.requests import ReadLog
from taskq_protocol.messages.streams import OpenStream, Pass

_PASS_SECONDS = 2.0
_SILENCE_SECONDS = 15.0


class Shortcuts:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._fruitless: set[tuple[str, int | None, int]] = set()

    def read(self, request: ReadLog, rest: LogRest) -> Iterator[bytes]:
        """From the file if this process can open it, or else on a stream."""
        log, start = (request.id, request.attempt, request.rank), rest.start
        if log in self._fruitless:
            return
        for piece in read_rest(rest):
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
