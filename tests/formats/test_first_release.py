"""What the first release stored opens whole in this one."""

import json
import shutil
import socket
import sqlite3
from contextlib import closing

import pytest

from taskq_broker.ledger.opening import check, open_database
from taskq_broker.ledger.store import Ledger
from taskq_cli.output import to_json
from taskq_protocol.host.home import Home
from tests.formats.recordings import FOLDER, differences
from tests.harness.accounts import ME
from tests.harness.cluster import Cluster
from tests.harness.daemons import Daemon

pytestmark = pytest.mark.on_sqlite

RELEASE = FOLDER / "v0.1.0"
FAILED, BLOCKED, HELD, UNREPORTED = "2", "4", "5", "7"


@pytest.fixture
def upgraded(sandbox):
    """A broker on the release's ledger, on a port that is free here, and the agent's state."""
    cluster = Cluster(sandbox, start=False)
    home = Home.at(cluster.home)
    shutil.copytree(RELEASE / "agent", home.agent_state)
    home.broker_state.mkdir()
    with closing(sqlite3.connect(home.ledger)) as db:
        db.executescript((RELEASE / "ledger.sql").read_text())
        db.execute("UPDATE submissions SET user = ?", (ME,))
        db.commit()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    config = (RELEASE / "config.toml").read_text()
    home.config_file.write_text(config.replace("[broker]", f'[broker]\nlisten = "{address}"'))
    home.node_key.write_text(
        json.dumps(json.loads(home.node_key.read_text()) | {"address": address})
    )
    cluster.broker.start()
    return cluster


def test_every_job_reads_as_it_did(upgraded):
    jobs = json.loads((RELEASE / "jobs.json").read_text())
    assert len(upgraded.client.jobs(all=True)) == len(jobs)
    for job in jobs:
        del job["user"]
        if job["state"] in ("pending", "running"):
            del job["message"]  # it is worked out anew
        now = json.loads(to_json(upgraded.client.job(job["id"]).info()))
        assert list(differences(now, job)) == []


def test_node_returns_with_its_key_and_its_results_and_the_queue_goes_on(upgraded):
    client = upgraded.client
    agent = Daemon(upgraded.shell, "agent", ready=lambda: client.ping().nodes_up)
    agent.start()
    assert client.job(UNREPORTED).wait().exit_code == 7

    client.release(HELD)
    assert client.job(HELD).wait().state == "succeeded"
    assert client.job(f"{HELD}_5").logs() == "kept 5\n"
    assert "1 dependent job waits again" in client.retry(FAILED).notes
    assert client.job(BLOCKED).wait().reason == "dependency"
    assert client.submit("true").id == "8"
    client.cancel_all()
    agent.stop()


def test_a_migrated_ledger_keeps_events_and_the_old_one_is_backed_up(upgraded):
    path = Home.at(upgraded.home).ledger
    upgraded.client.cancel(HELD)
    upgraded.broker.stop()
    with closing(Ledger(open_database(path), path)) as ledger:
        last = ledger.events(after=0, most=100)[-1].event
    assert (str(last.job.number), last.state, last.reason) == (HELD, "cancelled", "user")
    assert check(path.with_name("ledger-v1.backup"), whole=True) == 1
