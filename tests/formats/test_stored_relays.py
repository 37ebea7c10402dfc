"""Relayed jobs that were in flight under any release end under this one, and run only once."""

import json
import shutil

import pytest

from taskq_protocol.host.home import Home
from tests.formats.recordings import load, moved, releases_with
from tests.harness.cluster import Cluster, Node
from tests.harness.daemons import AGENT_SETTINGS, write_config
from tests.harness.shell import Shell

pytestmark = pytest.mark.on_sqlite


def restore_agent(recording, state, places):
    shutil.copytree(recording / "agent", state)
    for relay in state.glob("relays/*"):
        (relay / "definition").write_bytes(moved((relay / "definition").read_bytes(), places))
        load(relay / "attempts.sql", relay / "attempts.db", places)


def start_again(sites, slurm, volcengine):
    """Gives the test's own schedulers the jobs as the release submitted them."""
    volcengine.answer("CreateJob", sites["volcengine"])
    for name, text in sites["slurm_files"].items():
        (slurm.home / name).parent.mkdir(parents=True)
        (slurm.home / name).write_text(text)
    # The relay's mark is in the script's name, or under 0.1.0 in the job's.
    script = slurm.home / sites.get("slurm_script_name", "script")
    script.write_text(sites["slurm_script"])
    slurm.run("sbatch", "-J", sites["slurm_name"], "-o", "/dev/null", script)


@pytest.mark.parametrize(
    "recording", releases_with("relayed"), ids=lambda folder: folder.parent.name
)
def test_jobs_in_flight_end_and_the_relays_take_more(sandbox, slurm, volcengine, recording):
    sites = json.loads((recording / "sites.json").read_text())
    places = {sites["root"]: str(sandbox.root), sites["endpoint"]: volcengine.endpoint}
    start_again(moved(sites, places), slurm, volcengine)
    cluster = Cluster(sandbox, start=False)
    Home.at(cluster.home).broker_state.mkdir()
    load(recording / "ledger.sql", Home.at(cluster.home).ledger, places)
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
    later = sites.get("later_logs", {})
    for id, log in later.items():
        job = cluster.client.job(id)
        assert (job.wait().state, job.logs()) == ("succeeded", log)
    assert (len(slurm.jobs()), len(volcengine.jobs())) == (1 + len(later), 1)
    for relay in ("hpc", "cloud"):
        assert cluster.submit("true", on=relay).wait().state == "succeeded"
