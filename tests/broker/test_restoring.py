"""Backups and moves between the engines, without a broker. Each folder is a head's."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from taskq_broker.core.changes import Changes
from taskq_broker.ledger.on_disk import DiskLedger
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.postgresql.connecting import LOCK, connect
from taskq_broker.ledger.restoring import restore_backup
from taskq_broker.model.members import Revocation
from taskq_protocol.errors import ConfigError, Refused
from tests.broker.test_engines import adding, submitted
from tests.harness.ledgers import in_postgresql, rows_in
from tests.harness.postgresql import name_in

RELEASED = Path(__file__).parents[1] / "formats/v0.1.0/ledger.sql"


class Head:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.path = folder, folder / "ledger.db"

    def open(self, url=None):
        """As a broker does whose `ledger` is that."""
        if url:
            return closing(in_postgresql(url, self.folder))
        return closing(DiskLedger(self.path, lambda: None))

    def submit(self, url=None):
        with self.open(url) as ledger:
            ledger.keys()
            ledger.commit(adding(submitted(number := ledger.last_number() + 1)))
        return number

    def back_up(self, url=None):
        with self.open(url) as ledger:
            ledger.write_backup(backup := self.folder.with_name("backup"))
        return backup

    def restore(self, backup, url=None):
        with backup.open("rb") as file:
            return restore_backup(file, self.path, "ann", url)

    def move(self, url=None):
        return restore_backup(None, self.path, "ann", url)

    def refusal(self, url=None):
        with pytest.raises(ConfigError) as caught, self.open(url):
            pass
        return caught.value.message


@pytest.fixture
def head(tmp_path):
    return Head(tmp_path / "head")


@pytest.fixture
def other(tmp_path):
    return Head(tmp_path / "other")


@pytest.fixture(params=["there", "back"])
def old_and_new(request, database):
    return (None, database) if request.param == "there" else (database, None)


def test_a_ledger_of_the_released_format_moves_there_and_back_whole(head, other, database):
    for path in (head.path, other.path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(RELEASED.read_text())
    open_database(other.path).close()
    assert head.move(database).is_whole
    assert not head.path.exists()
    assert head.move().is_whole
    moved, unmoved = rows_in(head.path), rows_in(other.path)
    assert moved == unmoved
    assert all(unmoved[table] for table in ("jobs", "members", "nodes", "dependencies"))


def test_a_backup_that_lacks_nothing_holds_no_job_and_skips_no_id(head, old_and_new):
    old, new = old_and_new
    head.submit(old)
    assert head.restore(head.back_up(old), new).is_whole
    with head.open(new) as ledger:
        assert not ledger.was_restored()
    assert head.submit(new) == 2


def test_a_backup_that_is_out_of_date_is_only_restored(head, old_and_new):
    old, new = old_and_new
    head.submit(old)
    backup = head.back_up(old)
    head.submit(old)
    done = head.restore(backup, new)
    assert done.former
    assert not done.is_whole
    with head.open(new) as ledger:
        assert (ledger.restored_by(), ledger.numbers(0, 9, 9)) == ("ann", [1])
        assert ledger.last_number() == 1_000_000


def test_changing_the_key_alone_starts_no_empty_queue(head, old_and_new):
    old, new = old_and_new
    head.submit(old)
    assert "has a queue in" in head.refusal(new) if new else old in head.refusal()
    assert head.submit(old) == 2


@pytest.mark.parametrize("left", [{"pruned": [1]}, {"last_booking": 1}])
def test_a_queue_with_no_jobs_is_one_all_the_same(head, other, database, left):
    for each, url in ((head, None), (other, database)):
        if "pruned" in left:
            each.submit(url)
        with each.open(url) as ledger:
            ledger.keys()
            ledger.commit(Changes(**left))
            assert not ledger.has_jobs()
    assert "has a queue in" in head.refusal(database)
    with pytest.raises(Refused, match="already holds a queue"):
        head.move(database)


def test_a_database_that_could_take_no_ledger_does_not_bar_sqlite(head, postgresql, database):
    postgresql.sql(f"ALTER DATABASE {name_in(database)} OWNER TO postgres")
    assert "lacks a right" in head.refusal(database)
    assert head.submit() == 1


def test_a_files_other_tables_are_no_part_of_a_restore(head, postgresql, database):
    head.submit(database)
    backup = head.back_up(database)
    postgresql.sql("INSERT INTO taskq.upload_chunks VALUES ('ann', 'digest', 'data')", database)
    with closing(sqlite3.connect(backup)) as db:
        db.executescript('CREATE TABLE "my notes" (a); CREATE TABLE upload_chunks (a)')
    head.restore(backup, database)
    assert postgresql.sql("SELECT data FROM taskq.upload_chunks", database) == [(b"data",)]


def test_no_head_goes_on_with_what_a_move_has_left(head, other, database):
    head.submit(database)
    other.submit(database)
    head.move()
    assert "has been moved" in other.refusal(database)
    assert "has been moved" in head.refusal(database)
    with pytest.raises(Refused, match="moved on"):
        other.move()
    assert head.submit() == 3
    head.move(database)
    assert other.submit(database) == 4
    assert database in head.refusal()


def test_a_move_replaces_no_queue(head, other, database):
    head.submit(database)
    other.submit()
    with pytest.raises(Refused, match="already holds a queue"):
        other.move(database)
    assert (head.submit(database), other.submit()) == (2, 2)


def test_a_move_that_was_cut_short_is_run_again(head, old_and_new, monkeypatch):
    old, new = old_and_new
    head.submit(old)
    with monkeypatch.context() as broken:
        for place in ("places.File", "postgresql.place.Database"):
            broken.setattr(f"taskq_broker.ledger.{place}.leave", lambda *_: exit())
        with pytest.raises(SystemExit):
            head.move(new)
    assert head.refusal(new)
    assert head.move(new).is_whole
    assert head.submit(new) == 2


def test_a_database_that_is_emptied_or_stale_is_not_taken_for_the_queue(
    head, other, postgresql, database
):
    head.submit(database)
    stale = postgresql.new_database(f"TEMPLATE {name_in(database)}")
    with head.open(database) as ledger:
        ledger.take_term()
    assert "an older copy" in head.refusal(stale)
    other.submit(foreign := postgresql.new_database())
    assert "holds another" in head.refusal(foreign)
    postgresql.sql("DROP SCHEMA taskq CASCADE", database)
    assert "holds no ledger" in head.refusal(database)


@pytest.mark.parametrize("lost", ["the head's disk", "the database"])
def test_a_restore_undoes_no_revocation_id_or_term(head, other, postgresql, database, lost):
    head.submit(database)
    backup = head.back_up(database)
    with head.open(database) as ledger:
        term = max(ledger.take_term() for _ in range(3))
        revoked = {"key": Revocation("user", "carol", 0)}
        ledger.commit(adding(submitted(2_500_000), revocations=revoked))
    if lost == "the database":
        postgresql.sql("DROP SCHEMA taskq CASCADE", database)
    (head if lost == "the database" else other).restore(backup, database)
    with Head(head.folder.with_name("third")).open(database) as ledger:
        assert ledger.revoked_elsewhere() == {"key"}
        assert (ledger.last_number(), ledger.was_restored()) == (3_000_000, True)
        assert ledger.take_term() > term


def test_a_restore_takes_the_lock_is_all_or_nothing_and_keeps_what_was_there(
    head, database, monkeypatch
):
    head.submit(database)
    backup = head.back_up(database)
    head.submit(database)
    monkeypatch.setattr("taskq_broker.ledger.postgresql.place._LOCK_PATIENCE", "1ms")
    with connect(database) as leader:
        leader.execute("SELECT pg_advisory_lock($1)", [LOCK])
        for url in (database, None):
            with pytest.raises(Refused, match="a broker leads"):
                head.restore(backup, url)
    monkeypatch.undo()

    with monkeypatch.context() as broken:
        broken.setattr("taskq_broker.ledger.postgresql.statements.SKIP_TO_ID", "SELECT ?, ? / 0")
        with pytest.raises(Refused, match="nothing was changed"):
            head.restore(backup, database)
    assert head.submit(database) == 3
    assert not list(head.folder.glob("replaced-*"))

    earlier = head.restore(backup, database).earlier
    assert len(rows_in(earlier)["submissions"]) == 3
    assert earlier.stat().st_mode & 0o777 == backup.stat().st_mode & 0o777 == 0o600


def test_a_backup_serves_when_the_database_has_gone(head, postgresql):
    head.submit(url := postgresql.new_database())
    backup = head.back_up(url)
    postgresql.sql(f"DROP DATABASE {name_in(url)} WITH (FORCE)")
    assert "does not exist" in head.restore(backup).out_of_reach
    assert head.submit() == 1_000_001
