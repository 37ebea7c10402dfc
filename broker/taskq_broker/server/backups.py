"""Backups while running. A thread makes the copy, and the client fetches it in pieces.

The broker is sandboxed, so it could not write where the administrator wants the file.
"""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.backing_up import remove_draft
from taskq_broker.ledger.errors import FAILURES, LedgerError
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_protocol.errors import Refused
from taskq_protocol.messages.administration import Backup, BackupChunk
from taskq_protocol.messages.events import BackupTaken

_CHUNK_BYTES = 1 << 20
_IDLE_SECONDS = 30.0


@dataclass(slots=True)
class _Copy:
    file: Future[BinaryIO]
    used_at: float


class Backups:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._worker = ThreadPoolExecutor(1)
        self._copies: dict[str, _Copy] = {}

    def read(self, cluster: Cluster, caller: Caller, request: Backup, *, gone: bool) -> BackupChunk:
        now = cluster.now.monotonic
        if request.id not in self._copies:
            if request.offset:
                raise Refused("the broker restarted during the backup", "run it again")
            self._copies[request.id] = _Copy(
                self._salvage() if gone else self._worker.submit(self._make), now
            )
            cluster.record(BackupTaken(caller.actor))
            if not gone:  # the next round stores that, before any of the copy leaves
                return BackupChunk()
        copy = self._copies[request.id]
        copy.used_at = now
        if not copy.file.done():
            return BackupChunk()
        try:
            descriptor = copy.file.result().fileno()
            data = os.pread(descriptor, _CHUNK_BYTES, request.offset)
            return BackupChunk(data, os.fstat(descriptor).st_size)
        except (OSError, *FAILURES) as error:
            room = "its disk needs room for a second copy"
            hint = "see PostgreSQL's log" if isinstance(error, LedgerError) else room
            raise Refused(f"cannot copy the ledger: {error}", hint) from None

    def expire(self, now: float) -> None:
        for id, copy in list(self._copies.items()):
            if copy.file.done() and now - copy.used_at > _IDLE_SECONDS:
                del self._copies[id]
                if not copy.file.exception():
                    copy.file.result().close()

    def _make(self) -> BinaryIO:
        path = self._ledger.path.with_name("backup.tmp")
        try:
            self._ledger.write_backup(path)
            return open(path, "rb")
        finally:
            remove_draft(path)

    def _salvage(self) -> Future[BinaryIO]:
        file: Future[BinaryIO] = Future()
        try:
            with TemporaryDirectory() as folder:
                self._ledger.salvage(path := Path(folder, "backup"))
                file.set_result(path.open("rb"))
        except (OSError, *FAILURES) as error:
            file.set_exception(error)
        return file
