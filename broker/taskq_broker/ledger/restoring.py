"""`taskq restore`, on either engine, and the move from one to the other.

When `ledger` has been set or taken out, the queue is still in its *former* place. A backup that
lacks nothing of what is there stands for it, so that is moved as it is, and no job is held.
"""

import socket
import sqlite3
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

from taskq_broker.ledger import irrevocable, sql, whereabouts
from taskq_broker.ledger.backing_up import read_only, remove_draft, write_copy
from taskq_broker.ledger.backup_files import backups_beside, restore_command
from taskq_broker.ledger.engines import require_psycopg
from taskq_broker.ledger.errors import FAILURES, LedgerError, OutcomeUnknown
from taskq_broker.ledger.opening import check
from taskq_broker.ledger.places import File, Place
from taskq_broker.ledger.replacing import catch_up, write_draft
from taskq_broker.ledger.store import Ledger
from taskq_protocol.errors import ConfigError, Refused
from taskq_protocol.wire.codec import Malformed


@dataclass(slots=True)
class Restored:
    place: str
    earlier: Path | None = None  # where the ledger that was there has gone
    revoked: list[str] | None = None  # who has lost their key since the backup, if that is known
    former: str | None = None  # where this queue was, in the other engine
    is_whole: bool = False  # it is as it was there
    set_aside: Path | None = None  # a SQLite ledger that this head no longer uses
    out_of_reach: str | None = None  # why the former place could not be looked at


def import_engines(path: Path, url: str | None) -> None:
    """For root, before it becomes a user who may be unable to read this code."""
    if url or whereabouts.is_noted(path):
        with suppress(ConfigError):  # which is told when it matters
            require_psycopg()
            import_module("taskq_broker.ledger.postgresql.place")


def restore_backup(
    backup: BinaryIO | None, path: Path, by: str = "", url: str | None = None
) -> Restored:
    """Without a backup, it moves the queue. The caller holds the lock of this head's broker."""
    draft = path.with_name("restore.tmp")
    try:
        with ExitStack() as places:
            if backup:
                write_draft(backup, draft)
            return _Restore(path, url, draft, places).run(by, has_backup=bool(backup))
    except OutcomeUnknown as error:
        raise Refused(str(error), "that may have been stored or not; run this again") from None
    except LedgerError as error:
        raise Refused(f"{error}; nothing was changed") from None
    except (sqlite3.DatabaseError, Malformed) as error:
        what = "that file is not a sound backup" if backup else "the ledger cannot be read"
        raise Refused(
            f"{what} ({error}); nothing was changed",
            f"run {restore_command(path)}" if backups_beside(path) else None,
        ) from None
    finally:
        remove_draft(draft)


class _Restore:
    def __init__(self, path: Path, url: str | None, draft: Path, places: ExitStack) -> None:
        self._path, self._url, self._draft, self._places = path, url, draft, places
        self._target = self._database(url) if url else File(path)
        self._here = f"{path} on {socket.gethostname()}"

    def run(self, by: str, *, has_backup: bool) -> Restored:
        result = Restored(self._target.name)
        try:
            former = self._former()
        except (LedgerError, ConfigError) as error:  # which may be the reason for the restore
            if not has_backup:
                raise
            former, result.out_of_reach = None, str(error)
        source = former.as_a_file() if former else None
        if former and former.moved_to() not in (None, self._here):
            if not has_backup:
                raise Refused(f"the queue has been moved on to {former.moved_to()}")
            former = None
        if not has_backup:
            self._require_a_move(source)
        if former and source and (not has_backup or _keys(source) == _keys(self._draft)):
            result.former = former.name
            result.is_whole = not has_backup or (
                _have_come_as_far(source, self._draft) and not self._target_has_gone_on(source)
            )
        if source and result.is_whole:
            with closing(read_only(source)) as db:
                write_copy(db, self._draft)
            check(self._draft, whole=True)

        later = filter(None, (self._target.as_a_file(), source))
        facts, result.revoked = catch_up(
            self._draft, self._path, later, None if result.is_whole else by
        )
        irrevocable.save(self._path, facts)
        uploads = former.uploads if former and result.former else None
        result.earlier = self._target.replace_with(self._draft, uploads)
        try:
            if former:
                result.set_aside = former.leave(self._here if result.former else None)
        except LedgerError as error:
            raise Refused(f"the move is only half done: {error}", "run this again") from None
        if not self._url:
            whereabouts.forget(self._path)
        return result

    def _former(self) -> Place | None:
        if self._url:
            return File(self._path) if self._path.exists() else None
        note = whereabouts.load(self._path)
        return self._database(note.url) if note else None

    def _require_a_move(self, source: Path | None) -> None:
        if not source:
            raise Refused(
                f"this head has no other queue to move to {self._target.name}",
                "first set `ledger` in config.toml, or take it out",
            )
        if self._target_has_gone_on(source):
            raise Refused(
                f"{self._target.name} already holds a queue",
                f"to use that one, move {self._path.parent} away; to replace it, restore a backup",
            )

    def _target_has_gone_on(self, source: Path) -> bool:
        """It has a queue, and not one that a move which was cut short has left."""
        own = self._target.as_a_file() if self._target.holds_a_queue() else None
        if not own:
            return False
        return _keys(source) not in (None, _keys(own)) or not _have_come_as_far(own, source)

    def _database(self, url: str) -> Place:
        require_psycopg()
        from taskq_broker.ledger.postgresql.place import Database

        return self._places.enter_context(closing(Database(url, self._path)))


def _keys(file: Path) -> object:
    """Which queue it has. None if its broker has never listened on TCP."""
    with suppress(*FAILURES), closing(Ledger(read_only(file), file)) as ledger:
        return ledger.stored_keys()
    return file  # like no other's


def _have_come_as_far(one: Path, other: Path) -> bool:
    with suppress(*FAILURES), closing(read_only(one)) as ours, closing(read_only(other)) as theirs:
        pairs = (zip_longest(ours.execute(it), theirs.execute(it)) for it in sql.PROGRESS)
        return all(row == twin for rows in pairs for row, twin in rows)
    return False
