"""How a ledger fails, on either engine. SQLite's errors are judged here, and not wrapped."""

import sqlite3


class LedgerError(Exception):
    """By itself, a statement of ours that the database would not take."""


class Unavailable(LedgerError):
    """It cannot be used for now, as on a full disk. What failed has left nothing behind."""


class Damaged(LedgerError):
    pass


class LedgerGone(Unavailable):
    """A restart would not find what is written now."""


class Unreachable(Unavailable):
    """No server that takes writes has answered."""


class ConnectionLost(Unreachable):
    """Any lock has gone with it."""


class OutcomeUnknown(ConnectionLost):
    """A commit may be stored or not, or stored without its replica. No one may hear of it."""


# For `except`.
FAILURES = (LedgerError, sqlite3.Error)
UNAVAILABLE = (Unavailable, sqlite3.OperationalError)


def is_damage(error: Exception) -> bool:
    return isinstance(error, Damaged) or type(error) is sqlite3.DatabaseError
