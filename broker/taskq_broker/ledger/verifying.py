"""Making sure that a broker could start from a copy of the ledger."""

import sqlite3
from contextlib import closing
from pathlib import Path

from taskq_broker.ledger import sql
from taskq_broker.ledger.backing_up import read_only
from taskq_broker.ledger.store import Ledger
from taskq_protocol.wire.codec import Malformed


def verify(copy: Path) -> int:
    """Returns how many jobs it holds, or raises DatabaseError."""
    with closing(read_only(copy)) as db:
        if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
        jobs, expected = db.execute(sql.COUNT_JOBS).fetchone()
        if jobs != expected:
            raise sqlite3.DatabaseError(f"it has {jobs:,} jobs, and should have {expected:,}")
        ledger = Ledger(db, copy)
        try:
            ledger.nodes(), ledger.members(), ledger.usage(), ledger.revocations()
            ledger.bookings()
            ledger.run_times()
            for _ in ledger.live_submissions():
                pass
        except Malformed as error:
            raise sqlite3.DatabaseError(f"a record cannot be read: {error.message}") from None
        return int(jobs)
