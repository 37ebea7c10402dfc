"""What a head asks of PostgreSQL beside the ledger: the lock, its limits, and the other heads.

All goes by the one connection that the ledger is written with, so whoever has lost the lock has
also lost the means to write.
"""

import math
import os
import socket
from contextlib import suppress
from typing import Any

from taskq_broker.ledger import sql
from taskq_broker.ledger.postgresql.connecting import LOCK, connect
from taskq_broker.ledger.postgresql.schema import VERSION, stored_version
from taskq_broker.ledger.postgresql.session import Session
from taskq_broker.model.heads import LEASE_SECONDS, Head, HeadRecord, Replica, Replication
from taskq_protocol.wire.codec import Malformed, pack, unpack
from taskq_protocol.wire.keys import KeyPair

# However long a call may take, a broker that freezes in it keeps the lock only so much longer.
_MOST_EXTRA_IDLE_SECONDS = 5.0
_LONGEST_MILLISECONDS = 2**31 - 1
# A machine that has gone is noticed by either end, also while the limits are lifted.
_KEEPALIVES = (
    ("tcp_keepalives_idle", socket.TCP_KEEPIDLE, 2),
    ("tcp_keepalives_interval", socket.TCP_KEEPINTVL, 1),
    ("tcp_user_timeout", socket.TCP_USER_TIMEOUT, 10_000),
)

_SET = "SELECT set_config(name, value, false) FROM unnest($1::text[], $2::text[]) AS s(name, value)"
_HAS_HEADS = "SELECT to_regclass('heads') IS NOT NULL"
_MAKE_HEADS = """CREATE TABLE IF NOT EXISTS heads (
    key text PRIMARY KEY, record bytea NOT NULL, noted timestamptz NOT NULL
)"""
_HEADS = "SELECT record, extract(epoch FROM clock_timestamp() - noted)::float8 FROM heads"
_NOTE = """INSERT INTO heads SELECT $1, $2, clock_timestamp() {}
    ON CONFLICT (key) DO UPDATE SET record = excluded.record, noted = excluded.noted"""
_UNHURRIED = "FROM set_config('synchronous_commit', 'off', true)"
_HOLDER_AWAITS_REPLICA = """SELECT count(*) > 0 FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
        AND wait_event = 'SyncRep'"""
_SERVERS_SETTINGS = """SELECT current_setting('synchronous_standby_names'),
    current_setting('fsync')::bool,
    current_setting('autovacuum')::bool AND current_setting('track_counts')::bool"""
_REPLICAS = """SELECT application_name, sync_state FROM pg_stat_replication AS sender
    WHERE application_name NOT IN ('pg_basebackup', 'pg_receivewal') AND NOT EXISTS (
        SELECT FROM pg_replication_slots WHERE active_pid = sender.pid AND slot_type = 'logical'
    ) ORDER BY 1"""
_IDLE_SLOTS = """SELECT slot_name::text FROM pg_replication_slots
    WHERE slot_type = 'physical' AND NOT active AND restart_lsn IS NOT NULL ORDER BY 1"""


class Candidate:
    """One connection, which may come to hold the lock. It is for one thread at a time."""

    def __init__(self, url: str) -> None:
        self.connection = connect(url)
        self._session = Session(self.connection)
        # A descriptor of our own, since libpq may close its one while another thread cuts.
        self._socket = socket.socket(fileno=os.dup(self.connection.fileno()))
        self._has_heads = self._has_lock = False
        try:
            if self._socket.family != socket.AF_UNIX:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for _, option, value in _KEEPALIVES:
                    self._socket.setsockopt(socket.IPPROTO_TCP, option, value)
            self._set({name: value for name, _, value in _KEEPALIVES})
            self.allow(0)  # before the lock is taken, or a freeze just then would keep it for ever
        except BaseException:
            self.close()
            raise

    @property
    def is_lost(self) -> bool:
        return self.connection.closed

    def close(self) -> None:
        self.connection.close()
        self._socket.close()

    def cut(self) -> None:
        """From any thread. The call that is under way fails."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    # The lock

    def try_lock(self) -> bool:
        self._has_lock = bool(self._rows("SELECT pg_try_advisory_lock($1)", LOCK)[0][0])
        if self._has_lock:
            self.allow(0)
        return self._has_lock

    def allow(self, extra: float) -> None:
        """From now on a call may take so many seconds more than the lease."""
        idle = _milliseconds(LEASE_SECONDS + min(extra, _MOST_EXTRA_IDLE_SECONDS))
        self._set(
            {
                "idle_session_timeout": idle,
                "idle_in_transaction_session_timeout": idle,
                # Sooner than the next one, so that a slow statement fails and the session lives.
                "statement_timeout": _milliseconds(LEASE_SECONDS - 1 + extra),
                "transaction_timeout": _milliseconds(LEASE_SECONDS + extra),
                # A standby does not wait for a migration, or for the row of its own last session.
                "lock_timeout": 0 if self._has_lock else 200,
            }
        )

    def ping(self) -> None:
        self._rows("SELECT")

    def time(self) -> float:
        return float(self._rows("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0])

    def holder_awaits_replica(self) -> bool:
        return bool(self._rows(_HOLDER_AWAITS_REPLICA)[0][0])

    # What a standby must know of the ledger

    def is_outdated(self) -> bool:
        """Whether a newer taskq has migrated it."""
        with self._session.using():
            return stored_version(self.connection) > VERSION

    def keys(self) -> KeyPair | None:
        rows = (
            self._session.execute(sql.SETTING, (sql.KEYS,)).fetchall()
            if self._heads_exist()
            else []
        )
        return unpack(rows[0][0], KeyPair) if rows else None

    # The heads

    def make_heads(self) -> None:
        """For the lock's holder, once the ledger is there."""
        if not self._heads_exist():
            self._rows(_MAKE_HEADS)

    def note(self, record: HeadRecord) -> None:
        """A leader's waits for the replica, as its commits do, and so tells it if that has gone."""
        if self._heads_exist():
            self._rows(_NOTE.format("" if record.term else _UNHURRIED), record.key, pack(record))

    def heads(self) -> list[Head]:
        found = []
        for record, silence in self._rows(_HEADS) if self._heads_exist() else ():
            with suppress(Malformed):
                found.append(Head(unpack(record, HeadRecord), silence))
        return sorted(found, key=lambda head: (head.record.name, head.record.key))

    def forget(self, record: HeadRecord) -> None:
        self._rows("DELETE FROM heads WHERE key = $1", record.key)

    def replication(self) -> Replication:
        [(names, fsync, autovacuum)] = self._rows(_SERVERS_SETTINGS)
        replicas = [Replica(*row) for row in self._rows(_REPLICAS)]
        slots = [name for (name,) in self._rows(_IDLE_SLOTS)]
        return Replication(names, replicas, slots, fsync, autovacuum)

    def _heads_exist(self) -> bool:
        self._has_heads = self._has_heads or self._rows(_HAS_HEADS)[0][0]
        return self._has_heads

    def _set(self, settings: dict[str, int]) -> None:
        self._rows(_SET, list(settings), list(map(str, settings.values())))

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        with self._session.using():
            cursor = self.connection.execute(query, parameters or None, binary=True)
            return cursor.fetchall() if cursor.description else []


def _milliseconds(seconds: float) -> int:
    return 0 if math.isinf(seconds) else min(round(1000 * seconds), _LONGEST_MILLISECONDS)
