"""What the ledger needs of an engine. A sqlite3 connection has it as it is."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from taskq_protocol.errors import ConfigError


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...
    def close(self) -> None: ...


class Writer(Protocol):
    """Statements have SQLite's placeholders."""

    def execute(self, statement: str, parameters: Any = ..., /) -> object: ...
    def executemany(self, statement: str, rows: Iterable[Any], /) -> object: ...


class Database(Writer, Protocol):
    def execute(self, statement: str, parameters: Any = ..., /) -> Rows: ...
    def close(self) -> None: ...


@contextmanager
def sqlite_transaction(db: Database) -> Iterator[Database]:
    assert isinstance(db, sqlite3.Connection)
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield db


def require_psycopg() -> None:
    try:
        import psycopg
    except ImportError as error:
        problem = str(error).splitlines()[0]
    else:
        if hasattr(psycopg, "RawCursor"):
            return
        problem = f"this is {psycopg.__version__}"
    raise ConfigError(
        f"a ledger in PostgreSQL needs psycopg 3.2 or newer ({problem})",
        "install taskq with its extra: pip install 'taskq-gpu[postgresql]'",
    )
