"""Which engine has a head's queue, so that changing `ledger` starts no empty or stale one.

A head that has used PostgreSQL keeps a note of that. A move there sets its SQLite file aside.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from taskq_broker.ledger.backing_up import read_only
from taskq_broker.ledger.backup_files import backups_beside, restore_command
from taskq_broker.ledger.store import Ledger
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.files import sync_folder, write_durably
from taskq_protocol.wire.codec import Malformed

_VERSION = 1


class Note(Struct):
    url: str
    key: str | None = None  # the brokers' public one, once the database has a ledger
    term: int = 0
    version: int = _VERSION


def load(ledger: Path) -> Note | None:
    path = _path_beside(ledger)
    try:
        note = msgspec.json.decode(path.read_bytes(), type=Note)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise ConfigError(
            f"cannot read {path}, which says where the queue is: {error}",
            "make sure of `ledger` in config.toml, and delete that file",
        ) from None
    if note.version > _VERSION:
        raise ConfigError(f"{path} was written by a newer taskq", "upgrade taskq")
    return note


def save(ledger: Path, note: Note) -> None:
    if load(ledger) != note:
        ledger.parent.mkdir(mode=0o700, exist_ok=True)
        write_durably(_path_beside(ledger), msgspec.json.encode(note))


def is_noted(ledger: Path) -> bool:
    return os.path.lexists(_path_beside(ledger))


def forget(ledger: Path) -> None:
    _path_beside(ledger).unlink(missing_ok=True)
    sync_folder(ledger.parent)


def check_for_sqlite(ledger: Path) -> None:
    if note := load(ledger):
        raise ConfigError(
            f"this head's queue is in {note.url}, but config.toml has no `ledger`",
            "put that back; or stop every broker, and bring the queue here with "
            f"`taskq restore --move`. {_afresh(ledger)}",
        )


def check_for_postgresql(ledger: Path, found: Note) -> None:
    """`found` tells of the database that config.toml names."""
    if holds_a_queue(ledger):
        raise ConfigError(
            f"this head has a queue in {ledger}, but `ledger` is {found.url}",
            "to take it there, stop the broker, have that `ledger` in config.toml, and run "
            f"`taskq restore --move`; or take `ledger` out. {_afresh(ledger)}",
        )
    note = load(ledger)
    had_one = bool(note and note.key) or any(each.jobs for each in backups_beside(ledger))
    if had_one and not found.key:
        where = f"was in {note.url}" if note else "has left backups"
        raise ConfigError(
            f"{found.url} holds no ledger, but this head's queue {where}",
            f"check `ledger` in config.toml, or run {restore_command(ledger)}. {_afresh(ledger)}",
        )
    # Under the same URL that is a restore or a promoted replica, and no reason not to lead.
    elsewhere = note and note.key and note.url != found.url
    if note and elsewhere and (note.key != found.key or note.term > found.term):
        what = "an older copy of it" if note.key == found.key else "another"
        raise ConfigError(
            f"this head's queue is in {note.url}, and {found.url} holds {what}",
            f"check `ledger` in config.toml; if that is right, delete {_path_beside(ledger)}",
        )


def holds_a_queue(ledger: Path) -> bool:
    if not ledger.exists():
        return False
    try:
        with closing(Ledger(read_only(ledger), ledger)) as stored:
            return stored.holds_a_queue()
    except (sqlite3.Error, Malformed):
        return True  # for all that anyone can tell


def _afresh(ledger: Path) -> str:
    return f"To do without that queue, move {ledger.parent} away"


def _path_beside(ledger: Path) -> Path:
    return ledger.with_name("postgresql.json")
