"""A backup is a ledger that knows that it is one, so copying it into place restores it too."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from taskq_broker.ledger import sql

# The tables whose ids are given out, and the round number that those go on from after a restore.
ID_STEPS = {"submissions": 10**6, "events": 10**10}
TERM_STEP = 10**6  # likewise


def write_backup(ledger: Path, target: Path) -> None:
    """Safe while the broker writes: it reads from one snapshot, on a connection of its own."""
    with closing(read_only(ledger)) as source:
        write_backup_from(source, target)


def write_backup_from(source: sqlite3.Connection, target: Path) -> None:
    write_copy(source, target)
    mark_as_backup(target)


def mark_as_backup(target: Path) -> None:
    write_setting(target, sql.RESTORED, b"")
    with closing(sqlite3.connect(target)) as copy:
        for table in ID_STEPS:
            skip_ids(copy, table)


def write_setting(backup: Path, name: str, value: bytes) -> None:
    with closing(sqlite3.connect(backup)) as db, db:
        db.execute(sql.PUT_SETTING, (name, value))


def write_copy(source: sqlite3.Connection, target: Path) -> None:
    """As one file, without a log."""
    begin_draft(target)
    with closing(sqlite3.connect(target)) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")


def begin_draft(draft: Path) -> None:
    """An empty file that only its owner can read, since environments hold secrets."""
    remove_draft(draft)
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def remove_draft(draft: Path) -> None:
    """With what a crash may have left, which SQLite would replay into the next one."""
    for suffix in ("", "-journal", "-wal", "-shm"):
        Path(f"{draft}{suffix}").unlink(missing_ok=True)


def skip_ids(db: sqlite3.Connection, table: str, also_past: int = 0, step: int = 0) -> None:
    """Ids are never reused, not even those that were given out after the backup was made."""
    step = step or ID_STEPS[table]
    with db:
        db.execute(sql.ENSURE_LAST_ID, {"table": table})
        db.execute(sql.SKIP_IDS, {"table": table, "past": also_past, "step": step})


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
