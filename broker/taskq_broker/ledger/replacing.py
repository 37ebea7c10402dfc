"""Making a backup ready to be the ledger, and putting it in a SQLite ledger's place."""

import os
import shutil
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from taskq_broker.ledger import irrevocable, sql
from taskq_broker.ledger.backing_up import ID_STEPS, TERM_STEP, read_only, remove_draft, skip_ids
from taskq_broker.ledger.backup_files import backups_beside
from taskq_broker.ledger.irrevocable import Irrevocable
from taskq_broker.ledger.migrations import version_of
from taskq_broker.ledger.opening import check
from taskq_broker.ledger.store import Ledger
from taskq_protocol.host.files import sync_folder
from taskq_protocol.wire.codec import Malformed, pack

_SQLITE = b"SQLite format 3\0"


def write_draft(backup: BinaryIO, draft: Path) -> None:
    """Raises DatabaseError unless it is a sound ledger."""
    remove_draft(draft)
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
        if (head := backup.read(len(_SQLITE))) != _SQLITE:  # it may be huge, or endless
            raise sqlite3.DatabaseError("file is not a database")
        copy.write(head)
        shutil.copyfileobj(backup, copy)
        copy.flush()
        os.fsync(copy.fileno())
    check(draft, whole=True)
    with closing(sqlite3.connect(draft)) as db:
        db.execute("PRAGMA journal_mode = DELETE")


def catch_up(
    draft: Path, path: Path, later: Iterable[Path], by: str | None
) -> tuple[Irrevocable, list[str] | None]:
    """Gives it what no restore may undo, from beside `path` and from the `later` ledgers.

    `by` is None for one that is up to date. Also returns who has lost their key, if that is known.
    """
    with closing(Ledger(db := sqlite3.connect(draft), draft)) as restored:
        facts, complete = _known_since(restored, path, later)
        with db:
            if by is not None:
                db.execute(sql.PUT_SETTING, (sql.RESTORED, os.fsencode(by)))
            # For the heads that have no irrevocable.json of this one's.
            if keys := facts.revoked_keys | restored.revoked_elsewhere():
                db.execute(sql.PUT_SETTING, (sql.REVOKED, pack(sorted(keys))))
        skip_used_ids(db, facts, is_up_to_date=by is None)
        # Nodes follow no leader whose term is before one that they have seen.
        term = max(restored.last_id(sql.TERMS), facts.last_ids.get(sql.TERMS, 0))
        if term and (by is not None or term > restored.last_id(sql.TERMS)):
            skip_ids(db, sql.TERMS, term, TERM_STEP)
        members = restored.members()
    revoked = {f"{it.kind} {it.name}" for key, it in members.items() if key in facts.revoked_keys}
    return facts, sorted(revoked) if complete else None


def facts_of(ledger: Ledger) -> Irrevocable:
    last_ids = {table: ledger.last_id(table) for table in ID_STEPS}
    return Irrevocable(revoked_keys=set(ledger.revocations()), last_ids=last_ids)


def skip_used_ids(
    db: sqlite3.Connection, facts: Irrevocable, *, is_up_to_date: bool = False
) -> None:
    for table in ID_STEPS.keys() & facts.last_ids.keys():
        own, last = db.execute(sql.LAST_ID, (table,)).fetchone() or [0], facts.last_ids[table]
        if last > own[0] or (last == own[0] and not is_up_to_date):
            skip_ids(db, table, last)


def name_aside(path: Path) -> Path:
    return path.with_name(f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.db")


def put_in_place(draft: Path, path: Path) -> Path | None:
    """Returns where the file that was there has gone."""
    aside = name_aside(path)
    move_log(path, aside)
    if existed := path.exists():
        os.link(path, aside)  # so that there is never a moment without a ledger
    draft.rename(path)
    sync_folder(path.parent)
    return aside if existed else None


def move_log(path: Path, aside: Path) -> None:
    for suffix in ("-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")


def _known_since(restored: Ledger, path: Path, later: Iterable[Path]) -> tuple[Irrevocable, bool]:
    """From all that can still be read here, and whether that was up to date."""
    noted = irrevocable.load(path)
    facts, own, others = noted or Irrevocable(), False, False
    for backup in backups_beside(path):
        with suppress(sqlite3.Error, Malformed), closing(read_only(backup.path)) as db:
            facts.revoked_keys |= Ledger(db, backup.path).revocations().keys()
    for file in later:
        with suppress(sqlite3.Error, Malformed), closing(Ledger(read_only(file), file)) as old:
            facts.add(facts_of(old))
            if term := old.last_id(sql.TERMS):
                facts.add(Irrevocable(last_ids={sql.TERMS: term}))
            facts.revoked_keys |= old.revoked_elsewhere()
            if old.stored_keys() != restored.stored_keys():
                others = True  # it is another cluster's
                continue
            own = True
            if version_of(restored.db) == 1 and old.last_number() < ID_STEPS["submissions"]:
                # Release 0.1 kept no note of them; but a ledger that was never restored
                # has lost keys in no other way.
                keys = {key for key, it in restored.members().items() if not it.invitation}
                facts.revoked_keys |= keys - old.members().keys()
    return facts, own or (noted is not None and not others) or not restored.members()
