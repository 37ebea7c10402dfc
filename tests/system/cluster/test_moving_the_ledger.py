"""A lab moves its queue to PostgreSQL and back, with jobs running, waiting and uploaded."""

import shutil

from taskq_broker.ledger.backup_files import backups_beside
from tests.harness import eventually, until
from tests.harness.daemons import write_config
from tests.system.cluster.refusals import refused
from tests.system.uploads.projects import output, project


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
    assert "no job is held" in lab.taskq("restore", "queue.db").stderr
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
