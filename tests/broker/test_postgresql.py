"""What only a ledger in PostgreSQL meets: its URL, the server's faults, and others' tables."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from taskq_broker.core.changes import Changes, Receipt
from taskq_broker.ledger import migrations
from taskq_broker.ledger.engines import require_psycopg
from taskq_broker.ledger.errors import ConnectionLost, OutcomeUnknown, Unavailable, Unreachable
from taskq_broker.ledger.opening import check, open_database
from taskq_broker.ledger.postgresql import schema
from taskq_broker.ledger.postgresql.connecting import connect, options_for
from taskq_broker.ledger.restoring import restore_backup
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.config import load_config
from tests.broker.test_engines import adding, submitted
from tests.harness import eventually
from tests.harness.ledgers import in_postgresql, rows_in
from tests.harness.machines import Network
from tests.harness.postgresql import behind_a_pooler, name_in, own_server


@pytest.fixture(autouse=True)
def no_libpq_variables(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k[:2] != "PG"})


def refusal(url, folder):
    with pytest.raises(ConfigError) as caught:
        in_postgresql(url, folder).close()
    return f"{caught.value.message}; {caught.value.hint}"


def a_change(call="call"):
    return Changes(receipts={(call, "ann"): Receipt(0, b"reply")})


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://taskq:hunter2@db/queue",
        "postgresql://taskq:hunter2/x?y@db/queue",
        "postgresql://taskq%3Ahunter2@db/queue",
        "postgres://db/queue?password=hunter2",
        "postgresql://db/queue?sslmode=require&%70assword=hunter2",
        "postgresql://db/queue?sslpassword=hunter2",
        "postgresql://db/queue?scram_client_key=hunter2",
        "postgresql:///?dbname=postgresql%3A%2F%2Fu%3Ahunter2%40db",
        "host=db PASSWORD = hunter2",
        "mysql://taskq:hunter2@db/queue",
    ],
)
def test_a_password_is_refused_and_never_echoed(tmp_path, url):
    (path := tmp_path / "config.toml").write_text(f"[broker]\nledger = {json.dumps(url)}")
    with pytest.raises(ConfigError, match="holds a password") as caught:
        load_config(path)
    assert "hunter2" not in f"{caught.value} {caught.value.hint}"


@pytest.mark.parametrize(
    ("url", "sslmode"),
    [
        ("postgresql://taskq@db1:5432,db2:5432/queue?passfile=/etc/pgpass", "require"),
        ("postgresql://localhost,db2/queue", "require"),
        ("postgresql://localhost/queue?hostaddr=192.0.2.1", "require"),
        ("postgresql://db/queue?sslmode=verify-full", "verify-full"),
        ("postgresql://db/queue?sslmode=disable", "disable"),
        ("postgresql://taskq@[::1]:5433/queue", None),
        ("postgresql:///queue?host=/run/postgresql", None),
    ],
)
def test_tls_is_required_of_another_machine_unless_a_mode_was_chosen(tmp_path, url, sslmode):
    (path := tmp_path / "config.toml").write_text(f"[broker]\nledger = {json.dumps(url)}")
    assert options_for(load_config(path).broker.ledger).get("sslmode") == sslmode


def test_libpqs_variables_and_services_count_as_the_url_does():
    os.environ["PGHOST"] = "db"
    assert options_for("postgresql:///queue")["sslmode"] == "require"
    assert "sslmode" not in options_for("postgresql:///queue?service=queue")
    assert os.environ["PGSSLMODE"] == "require"
    os.environ["PGSSLMODE"] = "verify-ca"
    assert "sslmode" not in options_for("postgresql:///queue")


def test_a_server_elsewhere_that_has_no_tls_is_refused(sandbox):
    machine = Network(sandbox).head
    url = own_server(sandbox, on=machine).new_database().partition("?")[0]
    code = f"from {connect.__module__} import connect; connect({url!r})"
    done = subprocess.run([*machine.prefix, sys.executable, "-c", code], capture_output=True)
    assert b"ConfigError" in done.stderr
    assert b"does not support SSL" in done.stderr


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match="needs psycopg") as caught:
        require_psycopg()
    assert "[postgresql]" in caught.value.hint


def test_sqlites_broker_does_not_load_psycopg():
    modules = "taskq_broker.daemon, taskq_broker.server.storekeeper"
    code = f"import sys, {modules}; sys.exit('psycopg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_old_server_is_refused(database, tmp_path, monkeypatch):
    monkeypatch.setattr("psycopg.ConnectionInfo.server_version", 160_009)
    assert "is PostgreSQL 16, and the ledger needs 17" in refusal(database, tmp_path)


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_a_pooler_is_refused_by_a_broker_and_a_restore(sandbox, postgresql, database, mode):
    url = behind_a_pooler(sandbox, postgresql, database, mode)
    folder = sandbox.folder("head")
    assert "connection pooler" in refusal(url, folder)
    with closing(open_database(folder / "ledger.db")), pytest.raises(ConfigError, match="pooler"):
        restore_backup(None, folder / "ledger.db", url=url)
    with psycopg.connect(url) as next_client:
        assert "taskq" not in next_client.execute("SHOW search_path").fetchone()[0]


def test_a_server_that_is_down_is_waited_for_and_a_wrong_name_is_not(database, tmp_path):
    with pytest.raises(Unreachable):
        connect(f"postgresql:///queue?host={tmp_path}")
    assert "does not exist" in refusal(database.replace("/queue", "/typo"), tmp_path)
    assert "cannot read `ledger`" in refusal(f"{database}&typo=1", tmp_path)


def test_others_tables_are_left_alone(postgresql, database, tmp_path):
    theirs = "CREATE TABLE {0}.jobs AS SELECT 'theirs'"
    postgresql.sql(f"CREATE SCHEMA taskq AUTHORIZATION taskq; {theirs.format('taskq')}", database)
    assert '"jobs" already exists' in refusal(database, tmp_path)
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'taskq'"
    assert postgresql.sql(tables, database) == [("jobs",)]

    postgresql.sql("ALTER TABLE taskq.jobs SET SCHEMA public", database)
    in_postgresql(database, tmp_path).close()
    assert postgresql.sql("TABLE public.jobs", database) == [("theirs",)]


def test_missing_rights_are_named(postgresql, database, tmp_path):
    postgresql.sql(f"CREATE ROLE {(guest := name_in(database))} LOGIN")
    as_guest = database.replace("taskq@", f"{guest}@")
    assert f"the role {guest} lacks a right" in refusal(as_guest, tmp_path)
    in_postgresql(database, tmp_path).close()
    for grant in ("CONNECT ON DATABASE " + guest, "USAGE ON SCHEMA taskq"):
        postgresql.sql(f"GRANT {grant} TO {guest}", database)
        assert "permission denied" in refusal(as_guest, tmp_path)
    postgresql.sql(f"GRANT SELECT ON ALL TABLES IN SCHEMA taskq TO {guest}", database)
    assert "it may not write" in refusal(as_guest, tmp_path)


def test_a_migration_is_backed_up_and_older_code_then_refuses(database, tmp_path, monkeypatch):
    in_postgresql(database, tmp_path).close()
    version = schema.VERSION
    with monkeypatch.context() as newer:
        newer.setitem(schema.MIGRATIONS, version + 1, "ALTER TABLE jobs ADD more bigint")
        newer.setattr(schema, "VERSION", version + 1)
        newer.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "DROP TABLE jobs;"])
        in_postgresql(database, tmp_path).close()
    assert check(Path(tmp_path, f"ledger-v{version}.backup"), whole=True) == version
    assert "newer taskq" in refusal(database, tmp_path)


@pytest.mark.parametrize(("default", "ours"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_commits_are_synchronous_and_never_less_than_the_servers(
    postgresql, database, default, ours
):
    postgresql.sql(f"ALTER DATABASE {name_in(database)} SET synchronous_commit = {default}")
    with connect(database) as connection:
        assert connection.execute("SHOW synchronous_commit").fetchone() == (ours,)


def test_a_commit_reads_only_its_own_rows_whatever_the_statistics(database, tmp_path):
    def rows_read(ledger):
        ledger.db.execute("SELECT pg_stat_force_next_flush()")
        total = "SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 'submissions'"
        return ledger.db.execute(total).fetchone()[0]

    with closing(in_postgresql(database, tmp_path)) as ledger:
        ledger.commit(adding(*map(submitted, range(5001, 5031))))
        ledger.db.execute("ANALYZE submissions")
        ledger.commit(adding(*map(submitted, range(1, 2001))))
        before = rows_read(ledger)
        ledger.commit(Changes(updated={n: submitted(n, ended_at=1) for n in (7, 1900)}))
        assert rows_read(ledger) - before == 2
        assert ledger.listing(0, ["succeeded"], None, None, 9) == [7, 1900]


def test_a_refused_write_leaves_the_connection_and_recovers(postgresql, database, tmp_path):
    with closing(in_postgresql(database, tmp_path)) as ledger:
        ledger.db.execute("SET default_transaction_read_only = on")
        with pytest.raises(Unavailable, match="read-only"):
            ledger.commit(a_change())
        assert not ledger.is_writable()
        ledger.db.execute("SET default_transaction_read_only = off")
        assert ledger.is_writable()
        assert ledger.receipt("call", "ann") is None


def test_a_database_that_has_turned_read_only_is_still_backed_up(postgresql, database, tmp_path):
    with closing(in_postgresql(database, tmp_path)) as ledger:
        ledger.commit(adding(submitted(1)))
        postgresql.sql(f"ALTER DATABASE {name_in(database)} SET default_transaction_read_only = on")
        ledger.write_backup(backup := tmp_path / "backup")
    assert len(rows_in(backup)["submissions"]) == 1


def test_a_commit_that_its_replica_may_lack_has_an_unknown_outcome(sandbox, tmp_path):
    server = own_server(sandbox)
    url = server.new_database()
    reader, writer = (in_postgresql(url, tmp_path) for _ in range(2))
    server.sql("ALTER SYSTEM SET synchronous_standby_names = 'gone'")
    server.restart()
    with pytest.raises(ConnectionLost):
        reader.has_jobs()
    with pytest.raises(OutcomeUnknown):
        writer.commit(a_change())

    waiting = "SELECT pg_{}_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    for how in ("cancel", "terminate"):
        with closing(in_postgresql(url, tmp_path)) as ledger, ThreadPoolExecutor() as pool:
            commit = pool.submit(ledger.commit, a_change(how))
            eventually(lambda how=how: server.sql(waiting.format(how)))
            assert isinstance(commit.exception(), OutcomeUnknown)
            with pytest.raises(ConnectionLost):  # it says nothing more
                ledger.receipt(how, "ann")
