"""A connection that takes the ledger's statements, and raises the ledger's errors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import psycopg
from psycopg.errors import Diagnostic
from psycopg.pq import TransactionStatus

from taskq_broker.ledger.engines import Rows
from taskq_broker.ledger.errors import (
    ConnectionLost,
    Damaged,
    LedgerError,
    OutcomeUnknown,
    Unavailable,
)
from taskq_broker.ledger.postgresql.adapting import Array
from taskq_broker.ledger.postgresql.connecting import Connection, in_a_line
from taskq_broker.ledger.postgresql.statements import BULK, bind

# Every use of the connection is within one. It is given the seconds that this one may need more.
Guard = Callable[[float], AbstractContextManager[object]]

# Slow enough for a busy server with a distant replica.
_ROWS_A_SECOND, _BYTES_A_SECOND = 2000, 2 << 20
_BYTES_A_STATEMENT = 64 << 20  # an array may have 1G
_PAUSES = 64
# These classes of SQLSTATE, and a right or a table that has been taken away.
_UNAVAILABLE = ("25", "40", "53", "55", "57", "58", "42501", "42P01", "3F000")
# A commit that gives up waiting for its replica warns from here, with no code, and then succeeds.
_WAIT_FOR_REPLICA = "SyncRepWaitForLSN"


def unguarded(seconds: float) -> AbstractContextManager[object]:
    return nullcontext()


class Batch:
    """The statements of one commit. None is sent until all are known."""

    def __init__(self) -> None:
        self.statements: list[tuple[str, Any]] = []
        self.seconds = 0.0

    def execute(self, statement: str, parameters: Any = (), /) -> None:
        self.statements.append(bind(statement, parameters))
        self.seconds += 1 / _ROWS_A_SECOND + _weight(parameters) / _BYTES_A_SECOND

    def executemany(self, statement: str, rows: Iterable[Any], /) -> None:
        if not (bulk := BULK.get(statement)):
            for row in rows:
                self.execute(statement, row)
        elif rows := list(rows):
            self._add_in_bulk(bulk.text, bulk.types, rows)

    def _add_in_bulk(self, text: str, types: list[str], rows: list[Any]) -> None:
        columns = list(zip(types, zip(*rows, strict=True), strict=True))
        size = sum(sum(map(len, column)) for kind, column in columns if kind == "bytea")
        if size > _BYTES_A_STATEMENT and len(rows) > 1:
            for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :]):
                self._add_in_bulk(text, types, half)
            return
        self.statements.append((text, [Array(kind, column) for kind, column in columns]))
        self.seconds += len(rows) / _ROWS_A_SECOND + size / _BYTES_A_SECOND


class Session:
    """For one thread. It never connects again, which would part a lock from the writes."""

    def __init__(self, connection: Connection, guard: Guard = unguarded) -> None:
        self.connection, self._guard = connection, guard
        self._doubt: str | None = None
        connection.add_notice_handler(self._on_notice)

    def close(self) -> None:
        self.connection.close()

    def execute(self, statement: str, parameters: Any = (), /) -> Rows:
        with self.using():
            return self.connection.execute(*bind(statement, parameters), binary=True)

    def executemany(self, statement: str, rows: Iterable[Any], /) -> None:
        bound = [bind(statement, row) for row in rows]
        if bound:
            with self.using(), self.connection.cursor() as cursor:
                cursor.executemany(bound[0][0], [parameters for _, parameters in bound])
                cursor.execute("SELECT")  # that was a pipeline: see `commit`

    def commit(self, batch: Batch) -> None:
        """In two round trips, unless it is large."""
        with self.using(int(batch.seconds), writes=True), self._rolling_back():
            cursor = self.connection.cursor()
            # A large one has longer, but a leader that freezes in it must not. Each pause starts
            # the server's idle timer.
            stride = 1 + len(batch.statements) // _PAUSES if batch.seconds >= 1 else 0
            with self.connection.pipeline() as pipeline:
                cursor.execute("BEGIN")
                for count, (text, parameters) in enumerate(batch.statements):
                    if stride and count % stride == 0:
                        pipeline.sync()
                    cursor.execute(text, parameters)
                if stride:
                    pipeline.sync()
            # Not in the pipeline, whose last message stops the server's idle timer. No limit would
            # then be running, and a leader that froze before its next call would keep the lock.
            cursor.execute("COMMIT")

    @contextmanager
    def transaction(self, seconds: float = 0, mode: str = "") -> Iterator[None]:
        """One in which statements are answered as they are made. Within another, it is part."""
        if self.connection.info.transaction_status == TransactionStatus.INTRANS:
            yield
            return
        with self.using(seconds, writes="READ ONLY" not in mode), self._rolling_back():
            self.connection.execute(f"BEGIN {mode}")
            yield
            self.connection.execute("COMMIT")

    @contextmanager
    def using(self, seconds: float = 0, *, writes: bool = False) -> Iterator[None]:
        with self._guard(seconds):
            try:
                yield
            except psycopg.Error as error:
                raise self._translated(error, writes) from error
            if self._doubt:
                self.close()
                raise OutcomeUnknown(f"a commit may not have reached the replica: {self._doubt}")

    @contextmanager
    def _rolling_back(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not self.connection.closed:
                self.connection.rollback()
            raise

    def _translated(self, error: psycopg.Error, writes: bool) -> Exception:
        cause, state = in_a_line(error), error.sqlstate or ""
        ended = error.diag.severity_nonlocalized in ("FATAL", "PANIC")
        broken = not state and isinstance(error, psycopg.OperationalError)
        if ended or broken or self.connection.closed:
            self.close()
            if writes:
                return OutcomeUnknown(f"the connection to PostgreSQL ended in a commit: {cause}")
            return ConnectionLost(f"the connection to PostgreSQL has ended: {cause}")
        if not state and isinstance(error, psycopg.DataError):  # a number of over 64 bits
            return OverflowError(cause)
        if state.startswith(_UNAVAILABLE):
            return Unavailable(cause)
        return Damaged(cause) if state in ("XX001", "XX002") else LedgerError(cause)

    def _on_notice(self, notice: Diagnostic) -> None:
        if notice.source_function == _WAIT_FOR_REPLICA:
            self._doubt = notice.message_primary or "its wait was cancelled"


def _weight(parameters: Iterable[object]) -> int:
    return sum(len(each) for each in parameters if isinstance(each, bytes))
