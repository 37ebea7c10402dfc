"""The process that keeps the store of uploads: the far end of its streams, and its sweeper."""

import logging
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from msgspec import Struct

from taskq_broker.ledger.errors import FAILURES, Unreachable
from taskq_broker.ledger.upload_store import FileStores, KeptStores, UploadStore, store_name
from taskq_broker.server.children import become_child, orders
from taskq_protocol.errors import NotReady, Refused, TaskqError
from taskq_protocol.messages.streams import PASS_SECONDS, Pass
from taskq_protocol.messages.uploads import Get, Keep, Put, Stored, Upload, Wanted
from taskq_protocol.wire import codec, zmtp
from taskq_protocol.wire.manifests import Manifest
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.uploads import receive_chunk, receive_manifest, send_manifest

log = logging.getLogger(__name__)

_ORDER_BYTES = 128 << 10
_BYTES_A_COMMIT = 16 << 20
_AT_ONCE_A_USER = 4
_STALL_SECONDS = 120.0
_UNCLAIMED_SECONDS = 3600.0  # for an upload's job to be submitted


class Serve(Struct, tag=True):
    """It comes with the stream's socket."""

    user: str
    far_end: Pass
    quota: int


class Sweep(Struct, tag=True):
    released: list[str]  # tokens of jobs that have been pruned


def main(arguments: list[str]) -> None:
    become_child("taskq-store")
    os.umask(0o077)
    keeper = Storekeeper(_stores(*arguments))
    sweeps = SimpleQueue[Sweep]()
    threading.Thread(target=keeper.sweep_on, args=[sweeps], daemon=True).start()
    kinds: Any = Serve | Sweep
    for packed, ends in orders(_ORDER_BYTES, most_sockets=1):
        if isinstance(order := codec.unpack(packed, kinds), Sweep):
            sweeps.put(order)
        for end in ends:
            threading.Thread(target=keeper.serve, args=[order, end], daemon=True).start()


def _stores(ledger: str, url: str | None = None) -> KeptStores:
    if not url:
        return FileStores(Path(ledger))
    from taskq_broker.ledger.postgresql.uploads import PostgresStores

    return PostgresStores(url)


class Storekeeper:
    def __init__(self, stores: KeptStores) -> None:
        self._stores = stores
        self._turns = defaultdict[str, threading.Semaphore](
            lambda: threading.Semaphore(_AT_ONCE_A_USER)
        )

    def serve(self, order: Serve, end: socket.socket) -> None:
        with end, suppress(TaskqError, OSError):
            end.settimeout(2 * PASS_SECONDS)
            end.recv(len(zmtp.knock(order.far_end.number)))  # which says that the caller has come
            with (
                Stream(end, order.far_end) as stream,
                self._turns[order.user],
                self._store(store_name(order.user), order.quota) as store,
            ):
                end.settimeout(_STALL_SECONDS)
                match stream.receive(Put | Keep | Get):
                    case Put(upload):
                        _put(stream, store, upload)
                    case Keep(upload):
                        _keep(stream, store, upload)
                    case Get(upload):
                        _get(stream, store, upload)

    def sweep_on(self, orders: SimpleQueue[Sweep]) -> None:
        while True:
            released = set(orders.get().released)
            while not orders.empty():
                released.update(orders.get().released)
            try:
                self.sweep(released, time.time() - _UNCLAIMED_SECONDS)
            except (TaskqError, *FAILURES) as error:
                log.error("cannot tell which uploads are needed: %s", error)

    def sweep(self, released: set[str], before: float) -> None:
        needed = self._stores.tokens()
        for name in self._stores.names():
            try:
                with self._store(name) as store:
                    store.sweep(needed, released, before)
            except TaskqError as error:
                log.error("cannot sweep the uploads of %s: %s", name, error)

    @contextmanager
    def _store(self, name: str, quota: int = 0) -> Iterator[UploadStore]:
        try:
            with self._stores.open(name, quota) as store:
                yield store
        except Unreachable as error:
            raise NotReady(f"the head cannot reach its store of uploads: {error}") from None
        except (OSError, *FAILURES) as error:
            hint = "an administrator should look at its disk"
            raise Refused(f"the head's store of uploads failed: {error}", hint) from None


def _put(stream: Stream, store: UploadStore, upload: Upload) -> None:
    packed = receive_manifest(stream, upload)
    chunks = Manifest.unpack(packed).chunks()
    stream.send(wanted := Wanted(store.hold(upload, packed, chunks)))
    batch, size = [], 0
    for chunk in (chunks[place] for place in wanted.chunks):
        batch.append((chunk.digest, receive_chunk(stream, chunk)))
        if (size := size + chunk.size) >= _BYTES_A_COMMIT:
            store.add(upload, batch)
            batch, size = [], 0
    store.add(upload, batch)
    stream.send(Stored())


def _keep(stream: Stream, store: UploadStore, upload: Upload) -> None:
    packed = store.manifest(upload)
    if packed is None or store.hold(upload, packed, Manifest.unpack(packed).chunks()):
        raise _gone()
    stream.send(Stored())


def _get(stream: Stream, store: UploadStore, upload: Upload) -> None:
    if (packed := store.manifest(upload)) is None:
        raise _gone()
    send_manifest(stream, packed)
    chunks = Manifest.unpack(packed).chunks()
    for place in stream.expect(Wanted).chunks:
        if place >= len(chunks) or (data := store.chunk(chunks[place])) is None:
            raise _gone()
        stream.write(data)


def _gone() -> Refused:
    return Refused(
        "the head no longer has the job's upload, as after a restore from a backup",
        "send it again with `taskq resubmit ID --upload`",
    )
