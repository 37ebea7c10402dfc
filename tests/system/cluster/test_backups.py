"""Backups while the broker runs and before it migrates, and restoring them."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from taskq import Client
from taskq_broker.ledger.backup_files import BackupFile, backups_beside, surplus
from taskq_broker.ledger.migrations import MIGRATIONS, version_of
from taskq_broker.ledger.opening import open_database
from taskq_protocol.errors import ConfigError
from tests.harness import eventually, until
from tests.harness.cluster import Cluster
from tests.harness.machines import Machine
from tests.system.cluster.refusals import refused


def restore(cluster, backup):
    cluster.broker.stop()
    cluster.taskq("restore", backup)
    cluster.broker.start()


def test_backup_amid_submits_holds_every_job_acknowledged_before_it(cluster):
    ids, enough = [], threading.Event()

    def keep_submitting():
        while not enough.is_set():
            padding = {"PADDING": str(len(ids)).ljust(30_000)}
            ids.append(cluster.submit("true", env=padding, wait_for_node=True).id)

    with ThreadPoolExecutor() as pool:
        submitter = pool.submit(keep_submitting)
        try:
            eventually(lambda: len(ids) > 100)
            before = ids.copy()
            cluster.taskq("backup", "backup.db")
        finally:
            enough.set()
    submitter.result()
    assert (cluster.work / "backup.db").stat().st_mode & 0o777 == 0o600

    restore(cluster, "backup.db")
    restored = [job.id for job in cluster.client.jobs(all=True)]
    assert len(restored) >= len(before)
    assert restored == ids[: len(restored)]
    assert int(cluster.submit("true", wait_for_node=True).id) > int(ids[-1])


def test_restoring_on_a_new_disk_runs_nothing_twice(lab, sandbox):
    node = lab.join_node("gpu1")
    short, long = sandbox.gate(), sandbox.gate()
    done = lab.submit("echo history")
    done.wait()
    ended_since, still_running = lab.submit(short.command), lab.submit(long.command)
    ran_since = lab.submit("echo ran >>ran", after=ended_since)
    until(ended_since, state="running")
    until(still_running, state="running")
    lab.client.admin.backup("backup.db")
    short.open()
    ran_since.wait()
    eventually(lambda: len(list(node.home.glob("agent/spool/*.claim"))) == 1)

    lab.broker.kill()
    (lab.home / "broker").rename(sandbox.root / "dead-disk")
    lab.taskq("restore", "backup.db")
    lab.broker.start()

    assert ended_since.wait().reason == "lost"
    assert done.logs() == "history\n"
    long.open(exit_code=5)
    assert still_running.wait().exit_code == 5
    assert int(lab.submit("true").wait().id) > int(ran_since.id)
    assert (lab.work / "ran").read_text() == "ran\n"
    assert len(short.arrivals) == len(long.arrivals) == 1
    assert "restored from a backup; holding 3 unfinished jobs" in lab.broker.log


def test_restored_jobs_wait_to_be_released(cluster):
    job = cluster.submit("true", wait_for_node=True)
    cluster.client.admin.backup("backup.db")
    restore(cluster, "backup.db")
    cluster.add_node()
    assert job.info().reason == "held"
    cluster.client.release(job)
    assert job.wait().state == "succeeded"


def test_restoring_revives_no_invitation(lab):
    token = lab.client.admin.invite("carol")
    lab.client.admin.backup("backup.db")
    lab.taskq("login", token, env={"TASKQ_HOME": str(lab.sandbox.root / "laptop")})
    restore(lab, "backup.db")
    lab.broker.restart()
    assert lab.client.admin.members() == []


def test_restore_refuses_a_running_broker_and_a_bad_file(cluster):
    job = cluster.submit("true", wait_for_node=True)
    backup = cluster.work / "backup.db"
    size = cluster.client.admin.backup(backup)
    assert "the broker is running" in refused(cluster.shell, "restore", backup)
    cluster.broker.stop()
    for content in (backup.read_bytes()[: size // 2], b""):
        backup.write_bytes(content)
        assert "not a sound backup" in refused(cluster.shell, "restore", backup)
    cluster.broker.start()
    assert job.info().reason == "resources"


@pytest.mark.on_sqlite
def test_ledger_is_backed_up_before_a_migration(cluster):
    job = cluster.submit("true", wait_for_node=True)
    cluster.broker.stop()
    ledger, version = cluster.home / "broker" / "ledger.db", len(MIGRATIONS)

    MIGRATIONS.append("DELETE FROM jobs;")
    try:
        with closing(open_database(ledger)) as db:
            assert version_of(db) == version + 1
    finally:
        MIGRATIONS.pop()

    with pytest.raises(ConfigError, match="newer taskq"):
        open_database(ledger)
    backup = ledger.with_name(f"ledger-v{version}.backup")
    assert backup.stat().st_mode & 0o777 == ledger.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(backup)) as db:
        assert version_of(db) == version
    cluster.taskq("restore", backup)
    cluster.broker.start()
    assert job.info().state == "pending"


def automatic(cluster):
    return backups_beside(cluster.home / "broker" / "ledger.db")


def backed_up(cluster, jobs):
    """The newest automatic backup, once it holds that many."""
    return eventually(lambda: [it for it in automatic(cluster)[-1:] if it.jobs == jobs])[0].path


@pytest.mark.on_sqlite
def test_damaged_ledger_is_saved_by_the_automatic_backup_that_every_error_names(cluster):
    ledger = cluster.home / "broker" / "ledger.db"
    job = cluster.submit("true", wait_for_node=True)
    newest = backed_up(cluster, 1)
    assert newest.stat().st_mode & 0o777 == 0o600
    assert str(newest) in str(cluster.client.doctor())
    ids = [job.id]
    for damage in (lambda: ledger.write_text("not a database\n" * 1000), ledger.unlink):
        ids.append(cluster.submit("true", wait_for_node=True).id)
        cluster.broker.stop()
        damage()
        assert str(automatic(cluster)[-1].path) in refused(cluster.shell, "broker")
        assert str(automatic(cluster)[-1].path) in refused(cluster.shell, "restore")
        with Client(cluster.home, timeout=0.1) as impatient:
            assert str(automatic(cluster)[-1].path) in impatient.doctor()[0].message
        cluster.taskq("restore", newest)
        cluster.broker.start()
        assert job.info().reason == "held"
    assert int(cluster.submit("true", wait_for_node=True).id) > max(map(int, ids))


@pytest.mark.on_sqlite
def test_backups_of_a_damaged_or_emptied_ledger_push_no_good_one_out(cluster):
    cluster.reconfigure(backup_every="0.1s")
    cluster.submit("true", array="1-50", wait_for_node=True).cancel()
    backed_up(cluster, 50)
    cluster.client.admin.prune("0s")
    for jobs in range(1, 5):
        cluster.submit("true", wait_for_node=True)
        cluster.broker.restart()
        backed_up(cluster, jobs)
    eventually(lambda: [each.jobs for each in automatic(cluster)] == [50, 2, 3, 4])

    good = automatic(cluster)
    with closing(sqlite3.connect(cluster.home / "broker" / "ledger.db")) as db, db:
        db.execute("DELETE FROM jobs")
    cluster.submit("true", wait_for_node=True)
    [fault] = eventually(lambda: [it for it in cluster.client.doctor() if "damaged" in it.message])
    assert (fault.status, str(good[-1].path) in fault.remedy) == ("fault", True)
    assert automatic(cluster) == good


def test_a_few_backups_are_kept_and_some_are_older():
    kept = []
    for serial in range(1, 101):
        kept.append(BackupFile(serial, serial, None))
        kept = [each for each in kept if each not in surplus(kept)]
    assert [each.serial for each in kept] == [72, 96, 98, 99, 100]


@pytest.mark.on_sqlite
def test_no_backup_is_made_that_would_crowd_the_disk(sandbox):
    machine, cluster = Machine(sandbox), Cluster(sandbox, start=False)
    machine.mount_disk(cluster.home / "broker")
    machine.path(cluster.home / "broker" / "other").write_bytes(bytes(10_800_000))
    cluster.shell.machine = machine
    cluster.broker.start()
    cluster.submit("true", wait_for_node=True)
    eventually(lambda: "no automatic backup can be made" in str(cluster.client.doctor()))
    assert not backups_beside(machine.path(cluster.home / "broker" / "ledger.db"))
    cluster.submit("true", wait_for_node=True)
