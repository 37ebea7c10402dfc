"""Relayed jobs that were in flight under any release end under this one, and run only once."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import msgpack
import pytest

from taskq_protocol.host.home import Home
from tests.harness.cluster import Cluster, Node
from tests.harness.daemons import AGENT_SETTINGS, write_config
from tests.harness.shell import Shell

pytestmark = pytest.mark.on_sqlite

RECORDINGS = sorted(Path(__file__).parent.glob("v*/relayed"))


def moved(value, places):
    """The same, with this test's folder and address in the place of those recorded."""
    if isinstance(value, bytes):
        return msgpack.packb(moved(msgpack.unpackb(value), places))
    if isinstance(value, dict):
        return {key: moved(each, places) for key, each in value.items()}
    if isinstance(value, list):
        return [moved(each, places) for each in value]
    for old, new in places.items() if isinstance(value, str) else ():
        value = value.replace(old, new)
    return value


def restore_agent(recording, state, places):
    shutil.copytree(recording / "agent", state)
    for relay in state.glob("relays/*"):
        (relay / "definition").write_bytes(moved((relay / "definition").read_bytes(), places))
        with closing(sqlite3.connect(relay / "attempts.db")) as db, db:
            db.executescript((relay / "attempts.sql").read_text())
            db.create_function("moved", 1, lambda record: moved(record, places))
            db.execute("UPDATE attempts SET record = moved(record)")


def start_again(sites, slurm, volcengine):
    """Gives the test's own schedulers the jobs as the release submitted them."""
    volcengine.answer("CreateJob", sites["volcengine"])
    for name, text in sites["slurm_files"].items():
        (slurm.home / name).parent.mkdir(parents=True)
        (slurm.home / name).write_text(text)
    sbatch = ["sbatch", "-J", sites["slurm_name"], "-o", "/dev/null"]
    subprocess.run(sbatch, input=sites["slurm_script"], text=True, check=True)


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda folder: folder.parent.name)
def test_jobs_in_flight_end_and_the_relays_take_more(sandbox, slurm, volcengine, recording):
    sites = json.loads((recording / "sites.json").read_text())
    places = {sites["root"]: str(sandbox.root), sites["endpoint"]: volcengine.endpoint}
    start_again(moved(sites, places), slurm, volcengine)
    cluster = Cluster(sandbox, start=False)
    Home.at(cluster.home).broker_state.mkdir()
    with closing(sqlite3.connect(Home.at(cluster.home).ledger)) as db:
        db.executescript((recording / "ledger.sql").read_text())
    home = sandbox.folder("node1")
    (home / "broker.sock").symlink_to(cluster.home / "broker.sock")
    write_config(home, agent=AGENT_SETTINGS)
    restore_agent(recording, Home.at(home).agent_state, places)
    cluster.broker.start()
    cluster.nodes.append(Node(cluster, "node1", Shell(sandbox, home), None))
    cluster.nodes[0].agent.start()

    jobs = [cluster.client.job(id) for id in ("1", "2")]
    assert [job.info().state for job in jobs] == ["running", "running"]
    (cluster.work / "go").touch()
    assert [(job.wait().exit_code, job.logs()) for job in jobs] == [(7, "kept\n")] * 2
    assert (len(slurm.jobs()), len(volcengine.jobs())) == (1, 1)
    for relay in ("hpc", "cloud"):
        assert cluster.submit("true", on=relay).wait().state == "succeeded"
