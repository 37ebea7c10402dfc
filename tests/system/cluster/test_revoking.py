"""What becomes of a revoked user's jobs, and that no restore undoes a revocation."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from taskq_protocol.errors import KeyRefused
from tests.harness import until
from tests.harness.accounts import ME


def names(lab):
    return [member.name for member in lab.client.admin.members()]


def test_revoked_users_waiting_jobs_are_cancelled_and_running_ones_get_no_retry(lab, gate):
    lab.add_node()
    user, _ = lab.log_in(ME)
    running = lab.client.job(user.submit(gate.command, retries=3).id)
    waiting = lab.client.job(user.submit("touch ran", after_any=running.id, array="1-2").id)
    until(running, state="running")
    answer = lab.client.admin.revoke(ME)
    assert "cancelled 2 waiting jobs; left 1 running job to end, with no further attempt" in answer
    assert waiting.info().state == "cancelled"

    lab.broker.restart()
    gate.open(exit_code=1)
    assert (running.wait().state, len(gate.arrivals)) == ("failed", 1)
    assert not (lab.work / "ran").exists()


def test_retry_of_anothers_job_revives_none_of_a_revoked_users(lab):
    first = lab.submit("true", wait_for_node=True)
    carol, _ = lab.log_in("carol")
    hers = lab.client.job(carol.submit("true", after=first.id, wait_for_node=True).id)
    first.cancel()
    assert hers.wait().reason == "dependency"
    lab.client.admin.revoke("carol")
    lab.client.retry(first)
    assert hers.info().state == "cancelled"


@pytest.mark.parametrize("how", ["readable", "unreadable", "copied into place"])
@pytest.mark.on_sqlite
def test_restore_brings_back_no_revoked_key(lab, how):
    ledger = lab.home / "broker" / "ledger.db"
    (carol, _), _ = lab.log_in("carol"), lab.log_in("dave")
    lab.node_key("gpu1")
    hers = lab.client.job(carol.submit("true", wait_for_node=True).id)
    lab.client.admin.backup("backup.db")
    lab.client.admin.revoke("carol")
    lab.client.admin.revoke("gpu1")
    lab.broker.kill()
    for path in ledger.parent.glob("*.db*") if how != "readable" else ():
        path.unlink()
    if how == "readable":
        ledger.with_name("irrevocable.json").unlink()
    if how == "copied into place":
        shutil.copy(lab.work / "backup.db", ledger)
    else:
        assert "staying so: node gpu1, user carol" in lab.taskq("restore", "backup.db").stderr
    lab.broker.start()
    assert names(lab) == ["dave"]
    assert hers.info().state == "cancelled"
    with pytest.raises(KeyRefused):
        carol.jobs()


@pytest.mark.on_sqlite
def test_restore_knows_what_the_first_release_revoked(lab):
    lab.log_in("carol"), lab.log_in("dave")
    lab.client.admin.backup("backup.db")
    lab.client.admin.revoke("carol")
    lab.broker.stop()
    for path in [lab.home / "broker" / "irrevocable.json", *lab.home.glob("broker/backup-*")]:
        path.unlink()
    for path in (lab.work / "backup.db", lab.home / "broker" / "ledger.db"):
        with closing(sqlite3.connect(path)) as db:
            db.executescript("""
                DELETE FROM settings WHERE name IN ('revocations', 'clock');
                DROP TABLE events;
                DROP TABLE lineage;
                DROP INDEX submissions_by_user;
                DROP TABLE notices;
                DROP TABLE bookings;
                DROP TABLE spending;
                DROP TABLE notice_jobs;
                DROP INDEX ended_submissions;
                ALTER TABLE submissions DROP COLUMN skew;
                CREATE INDEX ended_submissions ON submissions (ended_at);
                PRAGMA user_version = 1;
            """)
    lab.taskq("restore", "backup.db")
    lab.broker.start()
    assert names(lab) == ["dave"]


@pytest.mark.on_sqlite
def test_restore_on_a_new_machine_says_what_it_cannot_know(lab):
    lab.log_in("carol")
    lab.client.admin.backup("backup.db")
    lab.broker.stop()
    shutil.rmtree(lab.home / "broker")
    assert "check `taskq members`" in lab.taskq("restore", "backup.db").stderr


def test_long_queue_of_a_revoked_user_starts_nothing_even_across_a_kill(lab):
    user, _ = lab.log_in(ME)
    array = lab.client.job(user.submit("touch ran", array="1-20000", wait_for_node=True).id)
    assert "cancelled 20,000 waiting jobs" in lab.client.admin.revoke(ME)
    lab.broker.kill()
    lab.broker.start()
    lab.add_node()
    until(array, state="cancelled")
    assert not (lab.work / "ran").exists()
