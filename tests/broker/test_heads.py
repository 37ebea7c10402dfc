"""The lease, the handover of the clock, and what `doctor` makes of replication."""

import math
import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress

import pytest

from taskq_broker.heads import lease as leases
from taskq_broker.heads.lease import Lease
from taskq_broker.heads.term import carry_over
from taskq_broker.ledger.errors import LedgerError, OutcomeUnknown
from taskq_broker.ledger.postgresql import leadership
from taskq_broker.ledger.postgresql.leadership import Candidate
from taskq_broker.ledger.postgresql.session import Batch, Session
from taskq_broker.model.heads import LEASE_SECONDS, Head, HeadRecord, Replica, Replication
from taskq_broker.server.head_checkups import of_replication
from taskq_protocol.host.clock import SteadyClock, Uptime
from tests.harness import eventually
from tests.harness.postgresql import own_server

YEAR = 365 * 86400


class SteppedDown(BaseException):
    pass


class Leader:
    """A lease on a real session. Stepping down is noted, and ends the thread that does it."""

    def __init__(self, url):
        self.candidate, self.why = Candidate(url), Future()
        assert self.candidate.try_lock()
        self.lease = Lease(self.candidate, self._step_down)

    def _step_down(self, why):
        self.lease._ended.set()
        if not self.why.done():
            self.why.set_result(why)
        if threading.current_thread() is threading.main_thread():
            raise SteppedDown


@pytest.fixture
def leader(database):
    made = Leader(database)
    yield made
    made.lease.end()
    made.candidate.close()


def test_long_work_keeps_the_lock(leader, database):
    with leader.lease.guard(math.inf):
        leader.candidate.connection.execute(f"SELECT pg_sleep({LEASE_SECONDS + 0.5})")
    until = time.monotonic() + LEASE_SECONDS + 0.5
    while time.monotonic() < until:  # as a load that makes no call
        time.sleep(0.05)
    leader.lease.confirm()
    with leader.lease.guard():
        limit = leader.candidate.connection.execute("SHOW transaction_timeout").fetchone()
    assert (limit, leader.why.done()) == (("5s",), False)


def test_loop_that_hangs_gives_the_lock_up(leader, monkeypatch):
    monkeypatch.setattr(leases, "_HUNG_SECONDS", 0.5)
    leader.lease.beat()
    assert leader.why.result(30) == "its loop hangs"


def test_nothing_is_sent_on_an_old_confirmation(leader, postgresql, monkeypatch):
    leader.lease.confirm()
    pid = leader.candidate.connection.info.backend_pid
    postgresql.sql(f"SELECT pg_terminate_backend({pid}, 30000)")
    later = leases.now() + leases.TRUST_SECONDS
    monkeypatch.setattr(leases, "now", lambda: later)
    with pytest.raises(SteppedDown):
        leader.lease.confirm()


@pytest.mark.parametrize("last_call", ["lock", "commit", "failed commit", "many"])
def test_session_that_freezes_after_any_call_loses_the_lock(database, monkeypatch, last_call):
    monkeypatch.setattr(leadership, "LEASE_SECONDS", 2.0)
    frozen = Candidate(database)
    frozen.connection.execute("SELECT pg_advisory_lock($1)", [leadership.LOCK])
    session, batch = Session(frozen.connection), Batch()
    batch.execute("SELECT 1 / 0" if last_call == "failed commit" else "SELECT 1")
    if last_call == "many":
        session.executemany("SELECT ?", [(1,), (2,)])
    elif last_call != "lock":
        with suppress(LedgerError):
            session.commit(batch)
    monkeypatch.undo()
    other = Candidate(database)
    eventually(other.try_lock)
    other.close()
    frozen.close()


def test_session_that_freezes_within_a_large_commit_loses_the_lock(database, monkeypatch):
    monkeypatch.setattr(leadership, "_MOST_EXTRA_IDLE_SECONDS", 2 - LEASE_SECONDS)
    frozen, batch = Candidate(database), Batch()
    assert frozen.try_lock()
    frozen.allow(600)
    monkeypatch.undo()

    class Freezing(list):
        """Parameters that take until the lock is free to be read."""

        def __iter__(self):
            with closing(Candidate(database)) as other:
                eventually(other.try_lock)
            return super().__iter__()

    batch.seconds, batch.statements = 600, [("SELECT 1", []), ("SELECT $1", Freezing([2]))]
    with closing(frozen), pytest.raises(OutcomeUnknown):
        Session(frozen.connection).commit(batch)


@pytest.mark.parametrize("ahead", [0, 2 * YEAR, -2 * YEAR])
@pytest.mark.parametrize("uptime", [3.0, 5.0 * YEAR])
def test_steady_time_goes_on_by_the_gap_whatever_the_next_head_reads(ahead, uptime):
    clock, here = SteadyClock(1e9, "old", 500.0), Uptime("new", uptime)
    last = Head(HeadRecord(name="a", place="a", uptime=Uptime("old", 800.0)), silence=7.0)
    assert carry_over(clock, [last], here)
    jump = clock.observe(1e9 + 307 + ahead, here)
    assert clock.now == 1e9 + 307
    assert ((jump.seconds, jump.downtime) if jump else (0, 0)) == (ahead, 0)


@pytest.mark.parametrize("silence", [-100.0, 2.0 * YEAR])
def test_gap_that_nothing_proves_counts_as_time_switched_off(silence):
    clock, here = SteadyClock(1e9, "old", 500.0), Uptime("new", 5.0 * YEAR)
    last = Head(HeadRecord(name="a", place="a", uptime=Uptime("old", 500.0)), silence)
    assert carry_over(clock, [last], here)
    assert (clock.observe(1e9 + 2 * YEAR, here).downtime, clock.now) == (2 * YEAR, 1e9)


@pytest.mark.parametrize(
    ("names", "replicas", "slots", "fsync", "statuses"),
    [
        ("", [], [], True, ["warning"]),
        ("", [], [], False, ["fault", "warning"]),
        ("", [("b", None)], [], True, ["fault"]),
        ("", [], ["away"], True, ["fault"]),
        ("*", [("b", None)], [], True, ["ok"]),
        ('ANY 1 (B, "c d")', [("b", None), ("c d", None)], [], True, ["ok"]),
        ("FIRST 1 (b)", [("b", None), ("first", None)], [], True, ["ok", "warning"]),
        ("b", [("b", "sync"), ("c", "async")], [], True, ["ok", "warning"]),
    ],
)
def test_verdicts_on_replication(names, replicas, slots, fsync, statuses):
    state = Replication(names, [Replica(*each) for each in replicas], slots, fsync)
    assert [finding.status for finding in of_replication(state)] == statuses


def test_a_server_without_autovacuum_is_a_fault(sandbox):
    with closing(Candidate(own_server(sandbox, autovacuum="off").new_database())) as head:
        faults = [it.message for it in of_replication(head.replication()) if it.status == "fault"]
    assert ["autovacuum off" in each for each in faults] == [True]
