"""The ledger as the daemon has it, on a disk that may fill and in files that may be taken away."""

import logging
import os
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from taskq_broker.core.changes import Changes
from taskq_broker.ledger import irrevocable, sql, whereabouts
from taskq_broker.ledger.backing_up import (
    ID_STEPS,
    read_only,
    remove_draft,
    write_backup_from,
    write_copy,
)
from taskq_broker.ledger.errors import LedgerGone
from taskq_broker.ledger.fingerprint import Fingerprint
from taskq_broker.ledger.irrevocable import Irrevocable
from taskq_broker.ledger.opening import NoRoom, open_database, wants_room
from taskq_broker.ledger.replacing import facts_of, put_in_place, skip_used_ids
from taskq_broker.ledger.reserve import PIECE_BYTES, Reserve
from taskq_broker.ledger.store import Ledger
from taskq_broker.ledger.verifying import verify
from taskq_protocol.errors import Refused

log = logging.getLogger(__name__)

_FRAMES_IN_THE_LOG_AT = 16  # mxFrame, in SQLite's documented format of the log's index


class DiskLedger(Ledger):
    db: sqlite3.Connection

    def __init__(self, path: Path, reclaim_folder: Callable[[], None]) -> None:
        """`reclaim_folder` makes the folder this broker's again, or raises."""
        whereabouts.check_for_sqlite(path)
        self.path, self._reclaim_folder = path, reclaim_folder
        self._reserve = Reserve(path)
        self._noted = irrevocable.load(path)
        self._fingerprint, self._last_number, self._data_version = Fingerprint(None, None), 0, 0
        self._facts = Irrevocable()
        self._facts.add(self._noted or Irrevocable())
        self._open()

    def close(self) -> None:
        """A ledger that has gone gets a last chance to be saved."""
        try:
            self.check()
        except LedgerGone as loss:
            with suppress(Exception):
                self.rescue()
                log.warning("%s; it has been written anew", loss)
        with suppress(sqlite3.Error), closing(read_only(self.path)) as reader:
            if self.is_short_of_room():
                # A reader that closes last cannot delete the log, so its space stays ours.
                reader.execute(sql.ANY_SUBMISSION).fetchall()
            self._close_files()
        self._reserve.hold_files()

    def commit(self, changes: Changes) -> None:
        before, step = self._last_number, ID_STEPS["submissions"]
        with self._writing():
            self._commit_with_reserve(changes)
            self._last_number = max([before, *(it.last_number for it in changes.created.values())])
        if changes.revocations or self._last_number // step > before // step:
            self._note_facts()

    def is_writable(self) -> bool:
        with self._writing():
            self._checkpoint()
            return super().is_writable()

    def is_short_of_room(self) -> bool:
        return self._reserve.disk_is_full()

    def revoked_elsewhere(self) -> set[str]:
        return self._facts.revoked_keys | super().revoked_elsewhere()

    def check(self) -> None:
        now = Fingerprint.of(self.path)
        loss = now.loss_since(self._fingerprint)
        if not loss and now.written_since(self._fingerprint):
            if self._data_version == self._value("PRAGMA data_version"):
                loss = "it was written over"  # and not through SQLite, which would have told us
            else:
                self._fingerprint = now
        if loss:
            raise LedgerGone(f"the ledger {self.path} is not in its place: {loss}")

    def tend(self, unfinished: int) -> None:
        self.check()
        self._data_version = self._value("PRAGMA data_version")
        self._reserve.fill(unfinished)
        self._note_facts()

    def rescue(self) -> Path | None:
        try:
            self._reclaim_folder()
        except Refused as refusal:
            if not self.path.parent.exists():
                raise
            copy = self.path.with_name(f"rescued-{os.getpid()}.db")
            if not copy.exists():
                write_backup_from(self.db, copy)
            raise Refused(f"{refusal.message}; a backup is in {copy}") from None
        draft = self.path.with_name("rescue.tmp")
        try:
            write_copy(self.db, draft)
            verify(draft)
            with closing(Ledger(read_only(draft), draft)) as written:
                if written.last_number() < self._last_number:
                    raise sqlite3.DatabaseError("its latest jobs are missing")
            aside = put_in_place(draft, self.path)
        finally:
            remove_draft(draft)
        self._close_files()
        self._noted = None
        self._open()
        return aside

    def _open(self) -> None:
        if self._reserve.disk_has_no_files():
            self._reserve.release_files()
        while True:
            try:
                self.db = open_database(self.path)
                break
            except NoRoom:
                if not self._reserve.release(PIECE_BYTES):
                    raise
        self._data_version = self._value("PRAGMA data_version")
        self._descriptor = os.open(self.path, os.O_RDWR)
        self._index = os.open(f"{self.path}-shm", os.O_RDONLY)
        # Half the log is left for a disk that has no room for a checkpoint.
        pages = self._reserve.allocate_log() // 2 // self._value("PRAGMA page_size")
        self._checkpoint_at = max(1, pages)
        self.db.execute(f"PRAGMA wal_autocheckpoint = {self._checkpoint_at}")
        if self.was_restored():  # perhaps by being copied into place
            skip_used_ids(self.db, self._facts)
        self._last_number = self.last_number()
        self._fingerprint = Fingerprint.of(self.path)
        self._reserve.fill()
        self._note_facts()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self.check()
        self._checkpointed = False
        try:
            yield
        finally:
            now = Fingerprint.of(self.path)
            ours = not now.written_since(self._fingerprint) or self._has_checkpointed()
            if ours and not now.loss_since(self._fingerprint):
                self._fingerprint = now
        if self._fingerprint is not now:
            self.check()

    def _has_checkpointed(self) -> bool:
        """Nothing else of ours writes to the ledger's own file."""
        frames = int.from_bytes(os.pread(self._index, 4, _FRAMES_IN_THE_LOG_AT), sys.byteorder)
        return self._checkpointed or frames >= self._checkpoint_at

    def _commit_with_reserve(self, changes: Changes) -> None:
        size = 0
        while True:
            try:
                return super().commit(changes)
            except sqlite3.OperationalError as error:
                if not wants_room(error):
                    raise
                if not size:
                    self._checkpoint()
                elif not self._reserve.release(size // 4) or changes.created:
                    raise  # new jobs may not use it up, and no more are taken until it is whole
                else:  # what was released is for a file system that never writes in place
                    self._reserve.extend_log(size)
            size = 2 * size or PIECE_BYTES

    def _checkpoint(self) -> None:
        """So that the log can be written from its start again."""
        self._checkpointed = True
        with suppress(sqlite3.OperationalError):
            self._reserve.hand_over(self._descriptor, self.size())
            self.db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _close_files(self) -> None:
        """In this order, since closing any descriptor of a file drops SQLite's locks on it."""
        self.db.close()
        os.close(self._descriptor)
        os.close(self._index)

    def _note_facts(self) -> None:
        """If that fails the ledger still has them, and it is tried again each second."""
        facts = self._facts
        facts.add(facts_of(self))
        on_disk = self._noted if os.path.exists(irrevocable.path_beside(self.path)) else None
        if on_disk and on_disk.essence() == facts.essence():
            return
        try:
            try:
                irrevocable.save(self.path, facts)
            except OSError:
                if not facts.revoked_keys - (on_disk.revoked_keys if on_disk else set()):
                    return
                self._reserve.release_files()
                self._reserve.release(PIECE_BYTES)
                irrevocable.save(self.path, facts)
        except OSError:
            return
        self._noted = Irrevocable()
        self._noted.add(facts)
