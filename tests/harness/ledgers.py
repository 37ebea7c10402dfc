"""Ledgers without a broker, and all that one holds."""

from contextlib import closing

from taskq_broker.ledger.backing_up import read_only
from taskq_broker.ledger.postgresql.connecting import connect
from taskq_broker.ledger.postgresql.ledger import PostgresLedger


def in_postgresql(url, folder):
    connection = connect(url)
    try:
        return PostgresLedger(connection, url, folder / "ledger.db")
    except BaseException:
        connection.close()
        raise


def rows_in(file):
    """By table, with each value's type."""
    with closing(read_only(file)) as db:
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {it: sorted(map(repr, db.execute(f"SELECT * FROM {it}"))) for (it,) in tables}
