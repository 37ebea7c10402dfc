"""Replacing the ledger with a backup. What was there is kept beside it."""

import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from taskq_broker.ledger import irrevocable, sql
from taskq_broker.ledger.backing_up import ID_STEPS, read_only, remove_draft, skip_ids
from taskq_broker.ledger.backup_files import backups_beside, restore_command
from taskq_broker.ledger.irrevocable import Irrevocable
from taskq_broker.ledger.migrations import version_of
from taskq_broker.ledger.opening import check
from taskq_broker.ledger.store import Ledger
from taskq_protocol.errors import Refused
from taskq_protocol.host.files import sync_folder
from taskq_protocol.wire.codec import Malformed

_SQLITE = b"SQLite format 3\0"


class Restored(NamedTuple):
    earlier: Path | None  # where the ledger that was there has gone
    revoked: list[str] | None  # who has lost their key since the backup, if that is known


def restore_backup(backup: BinaryIO, path: Path, by: str = "") -> Restored:
    """The caller holds the broker's lock."""
    draft = path.with_name("restore.tmp")
    try:
        remove_draft(draft)
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as copy:
            if (head := backup.read(len(_SQLITE))) != _SQLITE:  # it may be huge, or endless
                raise sqlite3.DatabaseError("file is not a database")
            copy.write(head)
            shutil.copyfileobj(backup, copy)
            copy.flush()
            os.fsync(copy.fileno())
        check(draft, whole=True)
        with closing(Ledger(db := sqlite3.connect(draft), draft)) as restored:
            db.execute("PRAGMA journal_mode = DELETE")
            with db:
                db.execute(sql.PUT_SETTING, (sql.RESTORED, os.fsencode(by)))
            facts, complete = _known_since(restored, path)
            skip_used_ids(restored, facts)
            members = restored.members()
        irrevocable.save(path, facts)
        earlier = put_in_place(draft, path)
    except (sqlite3.DatabaseError, Malformed) as error:
        raise Refused(
            f"that file is not a sound backup ({error}); nothing was changed",
            f"run {restore_command(path)}" if backups_beside(path) else None,
        ) from None
    finally:
        remove_draft(draft)
    revoked = {f"{it.kind} {it.name}" for key, it in members.items() if key in facts.revoked_keys}
    return Restored(earlier, sorted(revoked) if complete else None)


def facts_of(ledger: Ledger) -> Irrevocable:
    last_ids = {table: ledger.last_id(table) for table in ID_STEPS}
    return Irrevocable(revoked_keys=set(ledger.revocations()), last_ids=last_ids)


def skip_used_ids(restored: Ledger, facts: Irrevocable) -> None:
    for table, last in facts.last_ids.items():
        if table in ID_STEPS and last >= restored.last_id(table):
            assert isinstance(restored.db, sqlite3.Connection)
            skip_ids(restored.db, table, last)


def put_in_place(draft: Path, path: Path) -> Path | None:
    """Returns where the file that was there has gone."""
    aside = path.with_name(f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}.db")
    for suffix in ("-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{aside}{suffix}")
    if existed := path.exists():
        os.link(path, aside)  # so that there is never a moment without a ledger
    draft.rename(path)
    sync_folder(path.parent)
    return aside if existed else None


def _known_since(restored: Ledger, path: Path) -> tuple[Irrevocable, bool]:
    """From all that can still be read here, and whether that was up to date."""
    noted = irrevocable.load(path)
    facts, complete = noted or Irrevocable(), noted is not None
    for backup in backups_beside(path):
        with suppress(sqlite3.Error, Malformed), closing(read_only(backup.path)) as db:
            facts.revoked_keys |= Ledger(db, backup.path).revocations().keys()
    with suppress(sqlite3.Error, Malformed), closing(Ledger(read_only(path), path)) as old:
        facts.add(facts_of(old))
        if old.stored_keys() != restored.stored_keys():
            return facts, not restored.members()  # it is another cluster's
        complete = True
        if version_of(restored.db) == 1 and old.last_number() < ID_STEPS["submissions"]:
            # The first release kept no note of them; but a ledger that was never restored
            # has lost keys in no other way.
            keys = {key for key, member in restored.members().items() if not member.invitation}
            facts.revoked_keys |= keys - old.members().keys()
    return facts, complete or not restored.members()
