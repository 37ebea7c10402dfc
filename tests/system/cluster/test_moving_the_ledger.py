"""A lab moves its queue to PostgreSQL and back, with jobs running, waiting and uploaded."""

import os
import shutil

import pytest

from taskq_broker.ledger.backup_files import backups_beside
from tests.harness import eventually, until
from tests.harness.cluster import Cluster
from tests.harness.daemons import write_config
from tests.harness.postgresql import own_server
from tests.harness.shell import Shell
from tests.system.cluster.refusals import refused
from tests.system.uploads.projects import output, project

pytestmark = pytest.mark.on_sqlite


def configure(lab, ledger):
    lab.broker.stop()
    write_config(lab.home, broker={"listen": lab.address, "ledger": ledger})


def test_a_queue_moves_there_and_back_and_loses_nothing(lab, sandbox, database, postgresql, gate):
    def upload(text):
        root = project(sandbox.numbered_folder("project"), {"data": text})
        return lab.client.job(lab.shell.submit("--upload", "--hold", "cat", "data", cwd=root))

    lab.join_node("gpu1")
    carol, _ = lab.log_in("carol")
    running = lab.submit(gate.command)
    waiting, first = lab.submit("true", after=running), upload("from SQLite")
    until(running, state="running")
    lab.taskq("backup", "queue.db")
    configure(lab, database)
    assert "taskq restore --move" in refused(lab.shell, "broker")
    assert "its jobs are as they were" in lab.taskq("restore", "queue.db").stderr
    lab.broker.start()
    second, third = upload("from PostgreSQL"), upload("there and back")
    assert second.id == "4"

    lab.broker.kill()
    shutil.rmtree(lab.home / "broker")  # the database has all of it
    lab.broker.start()
    lab.client.release([first, second])
    assert (output(first), output(second)) == ("from SQLite", "from PostgreSQL")
    eventually(lambda: backups_beside(lab.home / "broker/ledger.db"))
    lab.client.admin.prune("0s")
    chunks = "SELECT data FROM taskq.upload_chunks"
    eventually(lambda: postgresql.sql(chunks, database) == [(b"there and back",)])

    configure(lab, None)
    assert database in refused(lab.shell, "broker")
    lab.taskq("restore", "--move")
    lab.broker.start()
    lab.client.release(third)
    assert output(third) == "there and back"
    gate.open()
    assert waiting.wait().state == "succeeded"
    assert len(gate.arrivals) == 1
    assert carol.ping().user == "carol"


def test_no_personal_server_starts_another_queue_beside_the_databases(sandbox):
    shell = Shell(sandbox, sandbox.folder("own"))
    write_config(shell.home, broker={"ledger": f"postgresql:///queue?host={shell.home}"})
    for command in (["submit", "true"], ["server", "start"]):
        assert "run `taskq broker`" in refused(shell, *command)
    assert not (shell.home / "broker").exists()


def test_root_moves_it_as_the_brokers_user_with_that_ones_password(sandbox, alice):
    cluster, server = Cluster(sandbox), own_server(sandbox)
    cluster.submit("true", wait_for_node=True)
    cluster.broker.stop()
    write_config(cluster.home, broker={"ledger": (url := server.new_database())})
    server.sql("ALTER ROLE taskq PASSWORD 'secret'")
    (server.data / "pg_hba.conf").write_text("local all postgres trust\nlocal all all password\n")
    server.restart()
    (password := cluster.home / "postgresql/pgpass").parent.mkdir()
    password.touch(0o600)
    for path in (password, cluster.home, *cluster.home.rglob("*")):
        os.chown(path, alice.uid, alice.gid)
    assert "postgresql/pgpass" in refused(cluster.shell, "restore", "--move")
    password.write_text("*:*:*:taskq:secret\n")
    cluster.taskq("restore", cluster.home / "broker/ledger.db")
    assert server.sql("SELECT number FROM taskq.submissions", url) == [(1,)]
    assert {path.owner() for path in (cluster.home / "broker").iterdir()} == {alice.name}
