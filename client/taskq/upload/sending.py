"""Bringing a job's files to the head's store, which is sent only the chunks that it lacks."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from taskq.connection import Connection
from taskq.streams import join
from taskq.upload.work_tree import WorkTree, digested
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, StreamBroken
from taskq_protocol.messages.requests import CheckedSubmit, CheckSubmit, Submit
from taskq_protocol.messages.streams import Pass
from taskq_protocol.messages.uploads import Keep, OpenStore, Put, Stored, Upload, Wanted
from taskq_protocol.values.units import format_size
from taskq_protocol.wire.manifests import CHUNK_BYTES, Chunk, Entry, Manifest, digest_of
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.uploads import send_manifest

_TRIES = 3
_LARGE_BYTES = 32 << 20


class _Changed(InvalidInput):
    pass


class Parcel:
    """A work tree, a payload or both, as they are now. Several jobs of one request can share it."""

    def __init__(self, folder: str | None, payload: bytes | None = None) -> None:
        self._folder, self._payload, self._token = folder, payload, _new_token()
        self._read()

    def attached_to(self, request: Submit) -> Submit:
        spec, tree = request.spec, self._tree
        if tree is None:
            return replace(request, spec=replace(spec, upload=self._upload))
        upload = replace(self._upload, left_out=tree.left_out(_texts(request)))
        return replace(request, spec=replace(spec, cwd=tree.folder, upload=upload))

    def store(self, connection: Connection, first: Submit) -> None:
        """It is on the head's disk when this returns. It may have been read anew by then."""
        connection.prepare_to_submit([first])
        if self._tree and self._tree.ignores_folder:
            connection.notify(
                f"git ignores all that is in {self._tree.folder}, so the job finds it empty"
            )
        if self._manifest.size >= _LARGE_BYTES:  # its job may be refused, which is best known now
            connection.call(CheckSubmit(first), CheckedSubmit)
        for _ in range(_TRIES - 1):
            try:
                return self._put(connection)
            except StreamBroken:
                pass  # what has arrived is kept
            except _Changed:
                self._read()
        return self._put(connection)

    def _read(self) -> None:
        tree = self._tree = WorkTree(self._folder) if self._folder else None
        payload = None
        if self._payload is not None:
            content = digested(io.BytesIO(self._payload), len(self._payload))
            payload = Entry("payload", "file", 0o400, 0, *content)
        self._manifest = Manifest(entries=tree.entries if tree else [], payload=payload)
        if (size := self._manifest.size) > limits.UPLOAD_BYTES:
            raise InvalidInput(
                f"the job would take {format_size(size)} with it, and the limit is "
                + format_size(limits.UPLOAD_BYTES),
                "have it read large data from a file on its node",
            )
        self._packed = self._manifest.pack()
        self._upload = Upload(
            digest=digest_of(self._packed),
            token=self._token,
            roots=tree.roots if tree else (),
            has_payload=payload is not None,
        )

    def _put(self, connection: Connection) -> None:
        chunks = [
            (entry, number * CHUNK_BYTES, chunk)
            for entry in self._manifest.with_payload()
            for number, chunk in enumerate(entry.chunks())
        ]
        with _open_store(connection) as stream:
            stream.send(Put(self._upload))
            send_manifest(stream, self._packed)
            wanted = [chunks[place] for place in stream.expect(Wanted).chunks]
            if (size := sum(chunk.size for *_, chunk in wanted)) >= _LARGE_BYTES:
                connection.notify(f"uploading {format_size(size)}")
            for each in wanted:
                stream.write(self._content(*each))
            stream.expect(Stored)

    def _content(self, entry: Entry, start: int, chunk: Chunk) -> bytes:
        if self._payload is not None and entry is self._manifest.payload:
            return self._payload[start : start + chunk.size]
        assert self._tree is not None
        with suppress(OSError), self._tree.open(entry.path) as file:
            if chunk.is_of(data := os.pread(file.fileno(), chunk.size, start)):
                return data
        raise _Changed(
            f"--upload: {entry.path} keeps changing as it is read",
            "wait for what writes it, or put it in .gitignore",
        )


def kept_again(connection: Connection, request: Submit) -> Submit:
    """For a job with another's upload, which then outlasts that one."""
    assert request.spec.upload is not None
    upload = replace(request.spec.upload, token=_new_token())
    with _open_store(connection) as stream:
        stream.send(Keep(upload))
        stream.expect(Stored)
    return replace(request, spec=replace(request.spec, upload=upload))


def _open_store(connection: Connection) -> Stream:
    return join(connection, connection.call(OpenStore(), Pass))


def _new_token() -> str:
    return os.urandom(6).hex()


def _texts(request: Submit) -> Iterator[str]:
    """All in which a node will look for the work tree's path."""
    spec, array = request.spec, request.array
    yield from (*spec.command, *(spec.mount or ()), *spec.env.values())
    yield from filter(None, (spec.output, spec.input, spec.stdin, spec.image, spec.setup))
    if batch := spec.batch:
        yield from filter(None, (batch.output, batch.error, batch.input))
    yield from request.environment.values()
    if (
        not spec.away_home
    ):  # the jobs of a `submit_many` have theirs in common, and not in `request`
        yield from os.environ.values()
    if array:
        yield from (each.shell_text or "" for each in array.variations or ())
        yield from (value for values in array.sweep.values() for value in values)
