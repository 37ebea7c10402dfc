"""Bringing back replies that were left in files: directly, or on one stream to each node."""

import io
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from taskq.calls.future import Sent
from taskq.calls.replies import Note
from taskq.connection import Connection
from taskq.streams import open_stream
from taskq_protocol.errors import StreamBroken, TaskqError
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.returns import Collect, Collected, Discard
from taskq_protocol.wire.streams import Stream

_MOST_STREAMS = 16
_REST_SECONDS = 0.5


class Uncollectable(TaskqError):
    """Trying again would not help."""


class Collector:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._streams: dict[str, Stream] = {}
        self._troubles: dict[str, tuple[float, TaskqError]] = {}

    def take(self, job: JobInfo, note: Note, sent: Sent, *, wanted: bool) -> bytes:
        """The file is deleted once it is whole here, or at once if it is not `wanted`."""
        path = note.file or ""
        if (data := _read_here(path)) is not None and note.seals(data, sent):
            with suppress(OSError):
                os.unlink(path)
            return data
        if job.remote_id:
            raise Uncollectable(
                "a relay brings back only 5K, unless this machine sees the job's home",
                "have the function write a file, and return its path",
            )
        place = f"rank {note.rank} of job {job.id}" if note.rank else str(job.node)
        with self._stream(place, job, note.rank) as stream:
            data, problem = _receive(stream, path) if wanted else (b"", None)
            if not wanted or note.seals(data, sent):
                with suppress(TaskqError):
                    stream.send(Discard(path))
        if problem:
            raise Uncollectable(problem)
        return data

    def close(self) -> None:
        while self._streams:
            with self._streams.popitem()[1]:
                pass

    @contextmanager
    def _stream(self, place: str, job: JobInfo, rank: int) -> Iterator[Stream]:
        """A node that is away is not asked again for each of its replies."""
        if (trouble := self._troubles.get(place)) and time.monotonic() < trouble[0]:
            raise trouble[1].with_traceback(None)
        try:
            if place not in self._streams:
                if len(self._streams) >= _MOST_STREAMS:
                    self.close()
                self._streams[place] = open_stream(self._connection, job.id, rank, "collect")
            yield self._streams[place]
        except BaseException as error:
            if broken := self._streams.pop(place, None):
                broken.close()
            if isinstance(error, TaskqError):
                if not trouble and not broken:
                    self._connection.notify(
                        f"{error.message}; still waiting for the value of job {job.id}"
                    )
                self._troubles[place] = time.monotonic() + _REST_SECONDS, error
            raise


def _read_here(path: str) -> bytes | None:
    with (
        suppress(OSError, ValueError),
        open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file,
    ):
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read()
    return None


def _receive(stream: Stream, path: str) -> tuple[bytes, str | None]:
    stream.send(Collect(path))
    data = io.BytesIO()
    while isinstance(piece := stream.receive(Collected), bytes):
        data.write(piece)
    if piece is None:
        raise StreamBroken("the node ended the stream")
    return data.getvalue(), piece.problem
