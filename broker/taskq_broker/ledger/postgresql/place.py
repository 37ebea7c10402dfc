"""A database, as a restore sees it. It holds the leader's lock, so no broker can lead meanwhile."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from taskq_broker.ledger import migrations, sql, whereabouts
from taskq_broker.ledger.backing_up import remove_draft
from taskq_broker.ledger.errors import OutcomeUnknown
from taskq_broker.ledger.postgresql import copying, schema
from taskq_broker.ledger.postgresql.connecting import LOCK, connect
from taskq_broker.ledger.postgresql.session import Session
from taskq_broker.ledger.postgresql.uploads import SessionStores
from taskq_broker.ledger.replacing import name_aside
from taskq_broker.ledger.store import Ledger
from taskq_broker.ledger.upload_store import Stores, copy_uploads
from taskq_protocol.errors import Refused
from taskq_protocol.host.files import sync_folder
from taskq_protocol.wire.codec import pack, unpack

_LOCK_PATIENCE = "2s"  # for the session of a broker that has just stopped
# A restore whose machine has gone must not keep every broker from leading.
_SETTINGS = """
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4;
    SET idle_in_transaction_session_timeout = 0
"""


class Database:
    def __init__(self, url: str, path: Path) -> None:
        """`path` is where this head's SQLite ledger would be."""
        self.name, self._path = url, path
        self._session = Session(connect(url))
        self.uploads: Stores = SessionStores(self._session)
        self._copy = path.with_name("database.tmp")
        self._ledger, self._is_copied = Ledger(self._session, path), False
        try:
            self._lock()
            self._version = schema.usable_version(self._session, url)
        except BaseException:
            self._session.close()
            raise

    def close(self) -> None:
        self._session.close()
        remove_draft(self._copy)

    def moved_to(self) -> str | None:
        stored = self._version and self._ledger.setting(sql.MOVED_TO)
        return unpack(stored, str) if stored else None

    def holds_a_queue(self) -> bool:
        return bool(self._version) and not self.moved_to() and self._ledger.holds_a_queue()

    def as_a_file(self) -> Path | None:
        if self._version and not self._is_copied:
            with self._session.transaction(mode=copying.SNAPSHOT):
                copying.write_copy(self._session, self._copy)
            self._is_copied = True
        return self._copy if self._is_copied else None

    def replace_with(self, draft: Path, uploads: Stores | None) -> Path | None:
        kept = None
        if copy := self.as_a_file():
            os.link(copy, kept := name_aside(self._path))
            sync_folder(kept.parent)
        try:
            with closing(sqlite3.connect(draft, isolation_level=None)) as source:
                migrations.migrate(source)
                key = Ledger(source, draft).keys().public
                with self._session.transaction():
                    schema.migrate(self._session, self._version)
                    if uploads:
                        copy_uploads(uploads, self.uploads)
                    copying.replace_with(self._session, source)
                    term = self._ledger.last_id(sql.TERMS)
        except BaseException as error:
            if kept and not isinstance(error, OutcomeUnknown | KeyboardInterrupt):
                kept.unlink()
            raise
        whereabouts.save(self._path, whereabouts.Note(self.name, key, term))
        return kept

    def leave(self, for_place: str | None) -> Path | None:
        if for_place:
            with self._session.transaction():
                self._session.execute(sql.PUT_SETTING, (sql.MOVED_TO, pack(for_place)))
        return None

    def _lock(self) -> None:
        with self._session.using():
            self._session.connection.execute(_SETTINGS)
            try:
                with self._session.connection.transaction():
                    self._session.connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_PATIENCE}'")
                    self._session.connection.execute(f"SELECT pg_advisory_lock({LOCK})")
            except psycopg.errors.LockNotAvailable:
                raise Refused(
                    f"a broker leads on {self.name}",
                    "stop the broker on every head first, as with `systemctl stop taskq-broker`",
                ) from None
