"""A backup is a ledger that knows that it is one, so copying it into place restores it too."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from taskq_broker.ledger import sql


def write_backup(ledger: Path, target: Path) -> None:
    """Safe while the broker writes: it reads from one snapshot, on a connection of its own."""
    target.unlink(missing_ok=True)
    os.close(os.open(target, os.O_CREAT | os.O_WRONLY, 0o600))
    with closing(read_only(ledger)) as source, closing(sqlite3.connect(target)) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")
        with copy:
            copy.execute(sql.PUT_SETTING, (sql.RESTORED, b""))
        skip_ids(copy)


def skip_ids(db: sqlite3.Connection, also_past: int = 0) -> None:
    """Ids are never reused, not even those that were given out after the backup was made."""
    with db:
        db.execute(sql.ENSURE_LAST_NUMBER)
        db.execute(sql.SKIP_NUMBERS, (also_past,))


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
