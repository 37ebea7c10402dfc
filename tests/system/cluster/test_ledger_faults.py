"""A ledger that is damaged, or taken away from under its broker."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from taskq_broker.core.changes import Changes
from taskq_broker.ledger.errors import LedgerGone
from taskq_broker.ledger.on_disk import DiskLedger
from taskq_broker.ledger.store import Ledger
from taskq_protocol.errors import InvalidInput, Refused
from tests.harness import processes, until
from tests.harness.wire import submission
from tests.simulation.test_rounds import Console
from tests.system.cluster.refusals import refused

pytestmark = pytest.mark.on_sqlite


def overwrite_table(ledger, table):
    with closing(sqlite3.connect(ledger)) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [table])
        [(size,)] = db.execute("PRAGMA page_size")
    with ledger.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


def another_programs(ledger):
    ledger.unlink()
    with closing(sqlite3.connect(ledger)) as db:
        db.execute("CREATE TABLE recipes (name)")


def contents(folder):
    """Less the index and the empty log that SQLite makes in order to read."""
    files = (path for path in folder.iterdir() if not path.name.endswith("-shm"))
    return {path.name: data for path in files if (data := path.read_bytes())}


DAMAGE = {
    "emptied": lambda ledger: os.truncate(ledger, 0),
    "cut short": lambda ledger: os.truncate(ledger, ledger.stat().st_size // 2),
    "text": lambda ledger: ledger.write_text("not a database\n" * 1000),
    "a bad page": lambda ledger: overwrite_table(ledger, "jobs"),
    "another program's": another_programs,
}


def test_damaged_ledger_is_left_as_it_is_until_a_backup_replaces_it(cluster):
    ledger = cluster.home / "broker" / "ledger.db"
    job = cluster.submit("true", wait_for_node=True)
    os.mkfifo("pipe")
    with pytest.raises(InvalidInput, match="is not a file"):
        cluster.client.admin.backup("pipe")
    cluster.client.admin.backup("backup.db")
    cluster.broker.stop()
    sound = ledger.read_bytes()
    for name, damage in DAMAGE.items():
        ledger.write_bytes(sound)
        damage(ledger)
        before = contents(ledger.parent)
        error = refused(cluster.shell, "broker")
        assert "is damaged" in error, name
        assert "taskq restore" in error
        assert contents(ledger.parent) == before, name

    cluster.taskq("restore", "backup.db")
    [kept] = ledger.parent.glob("replaced-*.db")
    assert kept.read_bytes() == before["ledger.db"]
    cluster.broker.start()
    assert job.info().reason == "held"


def test_log_of_a_missing_ledger_is_not_taken_for_a_new_ones(cluster):
    cluster.submit("true", wait_for_node=True)
    cluster.broker.kill()
    folder = cluster.home / "broker"
    (folder / "ledger.db").unlink()
    before = contents(folder)
    broker = cluster.shell.start("broker")
    assert b"is damaged" in broker.stderr.readline()
    assert (broker.wait(), contents(folder)) == (1, before)


def test_damage_that_a_query_finds_stops_all_writing(cluster, node, gate):
    """A large ledger is not checked whole at the start."""
    running = cluster.submit(gate.command)
    until(running, state="running")
    cluster.broker.stop()
    ledger = cluster.home / "broker" / "ledger.db"
    with closing(sqlite3.connect(ledger)) as db, db:
        db.execute("INSERT INTO settings VALUES ('padding', zeroblob(20 << 20))")
    overwrite_table(ledger, "dependencies")
    cluster.broker.start()
    until(node, state="up")

    with pytest.raises(Refused, match=r"damaged.*taskq restore"):
        cluster.client.graph(running)
    before = contents(ledger.parent)
    with pytest.raises(Refused, match=r"damaged.*taskq restore"):
        cluster.submit("true")
    assert contents(ledger.parent) == before
    assert processes.alive(gate.reached())


def put_in_place(ledger, backup):
    shutil.copy(backup, ledger.with_name("copy"))
    ledger.with_name("copy").rename(ledger)


def swap_folder(ledger, backup):
    ledger.parent.rename(ledger.parent.with_name("moved"))
    ledger.parent.mkdir()
    shutil.copy(backup, ledger)


LOSSES = {
    "folder": lambda ledger, _: shutil.rmtree(ledger.parent),
    "file": lambda ledger, _: ledger.unlink(),
    "log": lambda ledger, _: os.unlink(f"{ledger}-wal"),
    "file replaced": put_in_place,
    "folder replaced": swap_folder,
    "written over": lambda ledger, backup: shutil.copy(backup, ledger),
}


def test_ledger_that_is_taken_away_is_written_anew_before_anything_is_acknowledged(cluster, gate):
    cluster.reconfigure(backup_every="never")
    cluster.add_node()
    ledger, running = cluster.home / "broker" / "ledger.db", cluster.submit(gate.command)
    cluster.client.admin.backup("backup.db")
    ids = [running.id]
    for name, lose in LOSSES.items():
        ids.append(cluster.submit("true", hold=True).id)
        lose(ledger, cluster.work / "backup.db")
        ids.append(cluster.submit("true", hold=True).id)
        [warning] = [each for each in cluster.client.doctor() if "anew" in each.message]
        assert "is not in its place" in warning.message
        cluster.broker.kill()
        cluster.broker.start()
        assert [job.id for job in cluster.client.jobs(all=True)] == ids, name
    gate.open(exit_code=3)
    assert (running.wait().exit_code, len(gate.arrivals)) == (3, 1)


def test_ledger_that_is_deleted_just_before_a_stop_is_saved(cluster):
    job = cluster.submit("true", wait_for_node=True)
    shutil.rmtree(cluster.home / "broker")
    cluster.broker.restart()
    assert job.info().state == "pending"


def test_deleted_home_gets_its_ledger_back(lab):
    carol, _ = lab.log_in("carol")
    ids = [carol.submit("true", wait_for_node=True).id]
    config = (lab.home / "config.toml").read_text()
    lab.home.rename(lab.sandbox.root / "trash")
    shutil.rmtree(lab.sandbox.root / "trash")
    ids.append(carol.submit("true", wait_for_node=True).id)
    assert "another broker is running" in refused(lab.shell, "broker")
    lab.broker.kill()
    (lab.home / "config.toml").write_text(config)
    lab.broker.start()
    assert [job.id for job in carol.jobs()] == ids


def test_ledger_that_cannot_be_written_anew_takes_nothing_and_can_be_saved_by_hand(cluster):
    job, folder = cluster.submit("true", wait_for_node=True), cluster.home / "broker"
    folder.rename(cluster.home / "trash")
    folder.touch()
    shutil.rmtree(cluster.home / "trash")
    error = refused(cluster.shell, "submit", "--wait-for-node", "true")
    assert "cannot be written anew" in error
    assert "nothing was changed" in error
    assert "taskq backup FILE" in error
    cluster.taskq("backup", "saved.db")
    cluster.broker.stop()
    folder.unlink()
    cluster.taskq("restore", "saved.db")
    cluster.broker.start()
    assert [each.id for each in cluster.client.jobs(all=True)] == [job.id]


def test_ledger_that_goes_during_a_commit_acknowledges_nothing(tmp_path, monkeypatch):
    path, commit = tmp_path / "ledger.db", Ledger.commit
    with closing(DiskLedger(path, lambda: None)) as ledger:
        console = Console(ledger)
        console.round()
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "commit", lambda *it: (commit(*it), path.unlink()))
            for _ in range(2):
                [answer] = console.round(submit=submission("true", wait_for_node=True))
                assert "is not in its place" in answer
        console.now += 1
        console.round()
        [answer] = console.round(submit=submission("true", wait_for_node=True))
        assert (ledger.last_number(), path.exists()) == (1, True)
        assert isinstance(answer, dict)


def test_writing_over_the_ledger_during_a_commit_is_told_from_a_checkpoint(tmp_path, monkeypatch):
    path, commit = tmp_path / "ledger.db", Ledger.commit
    with closing(DiskLedger(path, lambda: None)) as ledger:
        for number in range(12):
            ledger.commit(Changes(environments={bytes([number]): bytes(1 << 20)}))
        assert path.stat().st_size > 4 << 20
        ledger.is_writable()
        with monkeypatch.context() as patch:
            patch.setattr(Ledger, "commit", lambda *it: (commit(*it), path.write_bytes(b"")))
            with pytest.raises(LedgerGone, match="written over"):
                ledger.commit(Changes(usage={}))
