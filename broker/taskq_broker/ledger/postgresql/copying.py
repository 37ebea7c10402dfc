"""Copying a ledger's rows between PostgreSQL and a SQLite file, which is what a backup is."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from taskq_broker.ledger import migrations, sql
from taskq_broker.ledger.backing_up import begin_draft
from taskq_broker.ledger.postgresql import statements
from taskq_broker.ledger.postgresql.session import Session

SNAPSHOT = "ISOLATION LEVEL REPEATABLE READ READ ONLY"

_MOST_ROWS, _BYTES_A_READ = 1000, 4 << 20  # so that a thread holds the GIL only for moments
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
_COLUMNS = """
    SELECT attname::text, atttypid::bigint FROM pg_attribute
    WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_BOOLEAN = 16


def write_copy(session: Session, target: Path) -> None:
    """Within a transaction."""
    begin_draft(target)
    version = session.execute("SELECT version FROM taskq_version").fetchone()[0]
    with closing(sqlite3.connect(target, isolation_level=None)) as copy:
        copy.execute("PRAGMA synchronous = OFF")  # until there is something to keep
        migrations.migrate(copy, up_to=version)
        copy.execute("PRAGMA synchronous = FULL")
        copy.execute("BEGIN")
        with copy:
            for (table,) in copy.execute(_TABLES).fetchall():
                _copy_out(session, table, copy)
            copy.execute(sql.DROP_SETTING, (sql.MOVED_TO,))
            copy.execute("DELETE FROM sqlite_sequence")
            last_ids = session.execute("SELECT name, seq FROM last_ids WHERE seq > 0")
            copy.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", last_ids)


def replace_with(session: Session, source: sqlite3.Connection) -> None:
    """Within a transaction. The file has this code's version. No id goes back."""
    tables = _own_tables()
    session.execute(f"TRUNCATE {', '.join(tables)}")
    for table in tables:
        _copy_in(session, table, source)
    session.executemany(statements.SKIP_TO_ID, source.execute("SELECT * FROM sqlite_sequence"))
    session.execute(f"ANALYZE {', '.join(tables)}")


def _own_tables() -> list[str]:
    """A file may have others too, and their names must not become part of a statement."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as empty:
        migrations.migrate(empty)
        return [table for (table,) in empty.execute(_TABLES)]


def _copy_out(session: Session, table: str, target: sqlite3.Connection) -> None:
    columns = _columns(session, table)
    insert = f"INSERT INTO {table} ({_listed(columns)}) VALUES ({', '.join('?' * len(columns))})"
    for rows in in_lots(session, f"SELECT {_listed(columns)} FROM {table}"):
        target.executemany(insert, rows)


def _copy_in(session: Session, table: str, source: sqlite3.Connection) -> None:
    columns = _columns(session, table)
    rows: Iterable[Any] = source.execute(f"SELECT {_listed(columns)} FROM {table}")
    if _BOOLEAN in (types := list(columns.values())):
        at = types.index(_BOOLEAN)
        rows = ((*row[:at], bool(row[at]), *row[at + 1 :]) for row in rows)
    command = f"COPY {table} ({_listed(columns)}) FROM STDIN (FORMAT BINARY)"
    with session.using(), session.connection.cursor().copy(command) as copy:
        copy.set_types(types)
        for row in rows:
            copy.write_row(row)


def in_lots(session: Session, query: str) -> Iterator[list[Any]]:
    """Within a transaction."""
    session.execute(f"DECLARE lots NO SCROLL CURSOR FOR {query}")
    most = 4
    while True:
        with session.using():  # prepared, it would keep the columns of an earlier cursor
            fetch = f"FETCH {most} FROM lots"
            rows = session.connection.execute(fetch, binary=True, prepare=False).fetchall()
        if not rows:
            break
        yield rows
        size = sum(len(it) for row in rows for it in row if isinstance(it, bytes))
        most = max(1, min(_MOST_ROWS, 4 * most, len(rows) * _BYTES_A_READ // (size + 1)))
    session.execute("CLOSE lots")


def _columns(session: Session, table: str) -> dict[str, int]:
    return dict(session.execute(_COLUMNS, (table,)).fetchall())


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)
