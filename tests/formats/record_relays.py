"""Records an agent with relayed jobs in flight."""

import json
import os
import shutil

from taskq_protocol.host.home import Home
from tests.formats.recordings import dump
from tests.harness import eventually
from tests.harness.cluster import Cluster
from tests.harness.slurm import Slurm
from tests.harness.volcengine import Volcengine

COMMAND = ["/bin/sh", "-c", "until [ -e go ]; do sleep 0.1; done; echo $NOTE; exit 7"]
SCRIPT = "#!/bin/sh\n#SBATCH -p gpu --array=2\necho $SLURM_JOB_PARTITION $SLURM_CPUS_PER_TASK\n"


def record(sandbox, monkeypatch, target):
    slurm, volcengine = Slurm(sandbox, monkeypatch), Volcengine(sandbox, monkeypatch)
    for name in ("USER", "LOGNAME", "SHELL", "SSL_CERT_FILE", "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    cluster = Cluster(sandbox)
    node = cluster.add_node(mem="64G", isolation=False, container_runtime="none")
    slurm.relay(cluster, "hpc")
    volcengine.relay(cluster, "cloud")
    jobs = [
        cluster.submit(COMMAND, on=relay, clean_env=True, env={"NOTE": "kept"})
        for relay in ("hpc", "cloud")
    ]
    eventually(lambda: all(job.info().state == "running" for job in jobs))
    in_slurm, in_volcengine = (job.info().remote_id for job in jobs)
    (cluster.work / "batch.sh").write_text(SCRIPT)
    options = {"on": "hpc", "option": {"time": "7"}, "cpus": 2, "clean_env": True}
    cluster.submit(["batch.sh"], after_any=jobs[0], **options)
    (cluster.work / "batch.sh").unlink()
    node.agent.stop()
    cluster.broker.stop()

    state = Home.at(node.home).agent_state
    left_out = shutil.ignore_patterns("attempts.db*", "*lock", "place")
    shutil.copytree(state, target / "agent", ignore=left_out)
    for database in state.glob("relays/*/attempts.db"):
        dump(database, target / "agent" / database.relative_to(state).with_suffix(".sql"))
    dump(Home.at(cluster.home).ledger, target / "ledger.sql")
    sites = {
        "root": str(sandbox.root),
        "later_logs": {"3": "gpu 2\n"},
        "endpoint": volcengine.endpoint,
        "volcengine": volcengine.show(in_volcengine),
        "slurm_name": slurm.show(in_slurm)["JobName"],
        "slurm_script_name": os.path.basename(slurm.show(in_slurm)["Command"]),
        "slurm_script": slurm.run("scontrol", "write", "batch_script", in_slurm, "-"),
        "slurm_files": {
            os.path.relpath(path, slurm.home): path.read_text()
            for path in slurm.home.glob(".taskq/*/attempts/*.sh")
        },
    }
    (target / "sites.json").write_text(json.dumps(sites, indent=1) + "\n")
