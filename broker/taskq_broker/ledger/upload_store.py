"""One user's uploads, by content, in a file beside the ledger, or else with it in PostgreSQL.

A *hold* keeps a manifest, and a manifest its chunks. All three are noted before any chunk comes,
so that what an upload has been told is there cannot be swept from under it.
"""

import shutil
import sqlite3
import sys
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from msgspec import Struct

from taskq_broker.ledger.backing_up import read_only
from taskq_broker.ledger.engines import Database, sqlite_transaction
from taskq_broker.ledger.store import UPLOADS_FOLDER
from taskq_protocol import limits
from taskq_protocol.errors import Refused
from taskq_protocol.host.files import sync_folder
from taskq_protocol.messages.uploads import Upload
from taskq_protocol.values.units import format_size
from taskq_protocol.wire import codec
from taskq_protocol.wire.manifests import Chunk, Manifest

_VERSION = 1
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS holds (token TEXT PRIMARY KEY, digest TEXT NOT NULL, at REAL);
    CREATE TABLE IF NOT EXISTS manifests (digest TEXT PRIMARY KEY, packed BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS needs (digest BLOB PRIMARY KEY, size INTEGER, users INTEGER)
        WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS chunks (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
    PRAGMA user_version = {_VERSION};
    COMMIT;
    PRAGMA journal_mode = WAL;
"""
_ROW_BYTES = 200
_SIZE = f"""
    SELECT (SELECT coalesce(sum(size + {_ROW_BYTES}), 0) FROM needs)
        + (SELECT coalesce(sum(length(packed) + {_ROW_BYTES}), 0) FROM manifests)
        + (SELECT count(*) * {_ROW_BYTES} FROM holds)
"""
_NEED = [
    "INSERT INTO needs VALUES (?, ?, 0) ON CONFLICT DO NOTHING",
    """
    UPDATE needs SET users = users + 1, size = CASE WHEN size > ?2 THEN size ELSE ?2 END
    WHERE digest = ?1
    """,
]
_ADD_CHUNK = """
    INSERT INTO chunks SELECT digest, ?2 FROM needs WHERE digest = ?1 ON CONFLICT DO NOTHING
"""
_DROP_CHUNK = """
    DELETE FROM chunks WHERE digest = ?1 AND (SELECT users FROM needs WHERE digest = ?1) = 0
"""
_UNHELD = "SELECT digest FROM manifests WHERE digest NOT IN (SELECT digest FROM holds)"
_LOCK_SECONDS = 600.0
_DIGESTS_A_QUERY = 500
_CHUNKS_A_COMMIT = 16


class UploadStore:
    """For one thread. Two must not make the same store at once."""

    _db: Database

    def __init__(self, path: Path, quota: int) -> None:
        self._path, self._quota = path, quota
        path.parent.mkdir(mode=0o700, exist_ok=True)
        self._db = db = sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)
        self._db.execute("PRAGMA synchronous = FULL")
        if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
            raise Refused("the head's uploads were stored by a newer taskq", "upgrade the broker")
        if not version:
            db.executescript(_SCHEMA)
            sync_folder(path.parent.parent)

    def close(self) -> None:
        self._db.close()

    def hold(self, upload: Upload, packed: bytes, chunks: Sequence[Chunk]) -> list[int]:
        """Returns the places of the chunks that have yet to come, each once."""
        with self._transaction():
            before = self._size()
            known = "INSERT INTO manifests VALUES (?, ?) ON CONFLICT DO NOTHING"
            if self._db.execute(known, (upload.digest, packed)).rowcount:
                for statement in _NEED:
                    self._db.executemany(statement, dict(chunks).items())
            self._db.execute("DELETE FROM holds WHERE token = ?", (upload.token,))
            self._db.execute("INSERT INTO holds VALUES (?, ?, ?)", _hold_row(upload))
            if (after := self._size()) > self._quota:
                raise Refused(
                    f"your uploads take {format_size(before)} on the head, this one needs "
                    f"{format_size(after - before)} more, and a user may keep "
                    f"{format_size(self._quota)}",
                    "fetch what you need and `taskq prune` old jobs, or have upload_quota raised",
                )
            missing = self.missing(chunks)
            self._require_room(sum(chunks[place].size for place in missing))
        return missing

    def add(self, upload: Upload, chunks: Sequence[tuple[bytes, bytes]]) -> None:
        """Each is its digest and its bytes. They are on disk when this returns."""
        with self._transaction():
            self._require_room(sum(len(data) for _, data in chunks))
            self._db.executemany(_ADD_CHUNK, chunks)
            renew = "UPDATE holds SET at = ?3 WHERE token = ?1 AND digest = ?2"
            if not self._db.execute(renew, _hold_row(upload)).rowcount:
                raise Refused("the upload stood still for too long", "submit it again")

    def missing(self, chunks: Sequence[Chunk]) -> list[int]:
        places = {chunk.digest: place for place, chunk in enumerate(chunks)}
        digests = list(places)
        for start in range(0, len(digests), _DIGESTS_A_QUERY):
            lot = digests[start : start + _DIGESTS_A_QUERY]
            query = f"SELECT digest FROM chunks WHERE digest IN ({','.join('?' * len(lot))})"
            for (digest,) in self._db.execute(query, lot):
                del places[digest]
        return sorted(places.values())

    def manifest(self, upload: Upload) -> bytes | None:
        return self._value("SELECT packed FROM manifests WHERE digest = ?", upload.digest)

    def chunk(self, chunk: Chunk) -> bytes | None:
        """One that the disk has damaged is dropped, so that the next upload brings it anew."""
        data = self._value("SELECT data FROM chunks WHERE digest = ?", chunk.digest)
        if data is None or chunk.is_of(data):
            return data
        self._db.execute("DELETE FROM chunks WHERE digest = ?", (chunk.digest,))
        return None

    def sweep(self, needed: Collection[str], released: Collection[str], before: float) -> None:
        """A hold that no job needs goes if it is `released`, or was last renewed `before`."""
        with self._transaction():
            holds = self._db.execute("SELECT token, at FROM holds").fetchall()
            over = [
                (it,) for it, at in holds if it not in needed and (it in released or at < before)
            ]
            self._db.executemany("DELETE FROM holds WHERE token = ?", over)
        for (digest,) in self._db.execute(_UNHELD).fetchall():
            with self._transaction():
                self._drop(digest)

    def copy_to(self, other: "UploadStore") -> None:
        """Adds to what that one has."""
        for token, digest in self._db.execute("SELECT token, digest FROM holds").fetchall():
            upload = Upload(digest=digest, token=token)
            if packed := self.manifest(upload):
                chunks = Manifest.unpack(packed).chunks()
                wanted = [chunks[place] for place in other.hold(upload, packed, chunks)]
                for start in range(0, len(wanted), _CHUNKS_A_COMMIT):
                    lot = wanted[start : start + _CHUNKS_A_COMMIT]
                    other.add(upload, [(it.digest, data) for it in lot if (data := self.chunk(it))])

    def _drop(self, digest: str) -> None:
        if self._value("SELECT 1 FROM holds WHERE digest = ?", digest):
            return
        packed = self._value("SELECT packed FROM manifests WHERE digest = ?", digest)
        assert packed is not None
        chunks = {(chunk.digest,) for chunk in Manifest.unpack(packed).chunks()}
        for statement in (
            "UPDATE needs SET users = users - 1 WHERE digest = ?",
            _DROP_CHUNK,
            "DELETE FROM needs WHERE digest = ? AND users = 0",
        ):
            self._db.executemany(statement, chunks)
        self._db.execute("DELETE FROM manifests WHERE digest = ?", (digest,))

    def _require_room(self, size: int) -> None:
        if (free := shutil.disk_usage(self._path.parent).free) - size < limits.SPARE_DISK_BYTES:
            raise Refused(
                f"the head's disk has {format_size(free)} free, and uploads leave "
                f"{format_size(limits.SPARE_DISK_BYTES)} for the ledger",
                "`taskq prune` old jobs, or ask an administrator to make room",
            )

    def _size(self) -> int:
        return int(self._db.execute(_SIZE).fetchone()[0])

    def _value(self, query: str, key: str | bytes) -> bytes | None:
        row = self._db.execute(query, (key,)).fetchone()
        return row[0] if row else None

    def _transaction(self) -> AbstractContextManager[object]:
        return sqlite_transaction(self._db)


class Stores(Protocol):
    """Every user's, each under its `store_name`."""

    def names(self) -> list[str]: ...
    def open(self, name: str, quota: int = 0) -> AbstractContextManager[UploadStore]: ...


class KeptStores(Stores, Protocol):
    """For the storekeeper's threads."""

    def tokens(self) -> set[str]:
        """Those of the uploads of all the jobs that the ledger has."""


class FileStores:
    def __init__(self, ledger: Path) -> None:
        self._ledger, self._folder = ledger, ledger.with_name(UPLOADS_FOLDER)
        self._opening = threading.Lock()

    def names(self) -> list[str]:
        return [path.name.removesuffix(".db") for path in self._folder.glob("*.db")]

    def open(self, name: str, quota: int = 0) -> AbstractContextManager[UploadStore]:
        with self._opening:
            return closing(UploadStore(self._folder / f"{name}.db", quota))

    def tokens(self) -> set[str]:
        query = "SELECT template FROM submissions WHERE instr(template, CAST('upload' AS BLOB))"
        with closing(read_only(self._ledger)) as db:
            return tokens_of(db.execute(query))


def copy_uploads(source: Stores, target: Stores) -> None:
    for name in source.names():
        try:
            with source.open(name) as old, target.open(name, sys.maxsize) as new:
                old.copy_to(new)
        except sqlite3.Error as error:
            raise Refused(
                f"cannot copy the uploads of {name} ({error}); the ledger was not changed",
                f"make room, or if {UPLOADS_FOLDER}/{name}.db is damaged, move it away",
            ) from None


def store_name(user: str) -> str:
    return quote(user, safe="", errors="surrogateescape")


class _Spec(Struct):
    upload: Upload | None = None


class _Template(Struct):
    spec: _Spec


def tokens_of(templates: Iterable[tuple[bytes]]) -> set[str]:
    specs = (codec.unpack(template, _Template).spec for (template,) in templates)
    return {spec.upload.token for spec in specs if spec.upload}


def _hold_row(upload: Upload) -> tuple[str, str, float]:
    return upload.token, upload.digest, time.time()
