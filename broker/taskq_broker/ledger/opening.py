"""Opening the ledger's file, and never writing to one that is not what it should be."""

import os
import sqlite3
from pathlib import Path

from taskq_broker.ledger.migrations import APPLICATION_ID, MIGRATIONS, migrate, version_of
from taskq_protocol.errors import ConfigError


def open_database(path: Path) -> sqlite3.Connection:
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # environments hold secrets
        db = sqlite3.connect(path, isolation_level=None)
        _check_identity(db, path)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")
        migrate(db)
    except (OSError, sqlite3.OperationalError) as error:
        raise ConfigError(f"cannot open the ledger {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from None
    return db


def damaged(path: Path, cause: object) -> ConfigError:
    return ConfigError(
        f"the ledger {path} is damaged ({cause}), and has been left as it is",
        "restore a backup, or move the file away to start with an empty queue",
    )


def _check_identity(db: sqlite3.Connection, path: Path) -> None:
    (application,) = db.execute("PRAGMA application_id").fetchone()
    (objects,) = db.execute("SELECT count(*) FROM sqlite_master").fetchone()
    if objects and application != APPLICATION_ID:
        raise damaged(path, "it is not a taskq ledger")
    if version_of(db) > len(MIGRATIONS):
        raise ConfigError(f"the ledger {path} was written by a newer taskq", "upgrade taskq")
