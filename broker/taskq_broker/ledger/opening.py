"""Opening the ledger's file, and never writing to one that is not what it should be."""

import errno
import logging
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from taskq_broker.ledger.backing_up import begin_draft, read_only, write_backup
from taskq_broker.ledger.backup_files import backups_beside, restore_command
from taskq_broker.ledger.migrations import APPLICATION_ID, MIGRATIONS, migrate, version_of
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.files import sync_folder

log = logging.getLogger(__name__)

# A larger ledger is checked as it is used, so that a restart stays quick.
_CHECK_WHOLE_UNDER_BYTES = 16 << 20
_OLDEST_SQLITE = (3, 24)  # for ON CONFLICT ... DO UPDATE
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


class NoRoom(ConfigError):
    """The ledger cannot be opened, for want of space on its disk."""


def wants_room(error: Exception) -> bool:
    """SQLite takes a quota for any other error in writing."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "sqlite_errorcode", None) in _NO_ROOM


def open_database(path: Path) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigError(
            f"{sys.executable} has SQLite {sqlite3.sqlite_version}, "
            f"and the ledger needs {'.'.join(map(str, _OLDEST_SQLITE))} or newer",
            "install taskq with a Python that brings its own, as conda's and uv's do",
        )
    try:
        if not path.exists():
            _create(path)
        version = check(path, whole=path.stat().st_size < _CHECK_WHOLE_UNDER_BYTES)
        if version < len(MIGRATIONS):
            backup = path.with_name(f"ledger-v{version}.backup")
            write_backup(path, backup)
            log.info("migrating the ledger from version %d; a backup is in %s", version, backup)
        db = sqlite3.connect(path, isolation_level=None)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        migrate(db)
    except (OSError, sqlite3.OperationalError) as error:
        message = f"cannot open the ledger {path}: {error}"
        if wants_room(error):
            raise NoRoom(message, "free some space on its disk") from None
        raise ConfigError(message) from None
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from None
    return db


def check(path: Path, *, whole: bool) -> int:
    """The version of a sound ledger. It only reads."""
    if path.stat().st_size == 0:  # SQLite would take it for new, and drop its log
        raise sqlite3.DatabaseError("it is empty")
    with closing(read_only(path)) as db:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a taskq ledger")
        if version_of(db) > len(MIGRATIONS):
            raise ConfigError(f"the ledger {path} was written by a newer taskq", "upgrade taskq")
        if whole and (verdict := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        return version_of(db)


def damaged(path: Path, cause: object) -> ConfigError:
    return ConfigError(
        f"the ledger {path} is damaged ({cause}), and has been left as it is",
        f"run {restore_command(path)}, or move its folder away to start with an empty queue",
    )


def _create(path: Path) -> None:
    """A ledger appears whole, so an empty file is always a damaged one."""
    if os.path.exists(f"{path}-wal"):  # SQLite would replay it into the new file
        raise sqlite3.DatabaseError("it has gone, and only its write-ahead log is left")
    if backups_beside(path):  # a new one would give out the same ids again
        raise sqlite3.DatabaseError("it has gone, and only its backups are left")
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_name("new.tmp")
    begin_draft(draft)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        migrate(db)
    draft.rename(path)
    sync_folder(path.parent)
