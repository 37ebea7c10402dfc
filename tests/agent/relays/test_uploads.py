"""`--upload`, and jobs from a laptop, to a scheduler on another machine."""

import os
import shutil
from unittest.mock import Mock

from taskq.relays import Relays
from taskq.submit.submission import build_submission
from tests.harness import eventually
from tests.system.uploads.projects import output, project


def test_upload_crosses_over_ssh_and_is_pruned_there(slurm_over_ssh, cluster):
    site, data = slurm_over_ssh, os.urandom(3 << 20)
    script = "#!/bin/sh\n#SBATCH --mem=100M\ncat link; echo $SLURM_ARRAY_TASK_ID >>seen\n"
    odd = os.fsdecode(b"odd \xff\n'$(x)" + b"g" * 150)
    root = project(cluster.sandbox.folder("proj"), {"src/job.sh": script, "data": data, odd: "odd"})
    (root / "src/job.sh").chmod(0o755)
    (root / "src/link").symlink_to(f"../{odd}")
    site.relay(cluster, map=f"{root}=~/nowhere")

    array = cluster.submit(
        [f"{root}/src/job.sh"], array="1-2", on="hpc", upload=True, cwd=root / "src", hold=True
    )
    options = {"on": "hpc", "upload": True, "cwd": root / "src", "hold": True}
    single = cluster.submit("echo $A", setup=f"export A={root}/src/job.sh", output="out", **options)
    unready = cluster.submit("true", setup="source venv/bin/activate; A=1", **options)
    shutil.rmtree(root)
    cluster.client.release(array)
    assert array.wait().state == "succeeded"
    assert cluster.client.job(f"{array.id}_2").logs() == "odd"
    (uploads,) = site.remote_home.glob(".taskq/*/uploads")
    (tree,) = uploads.glob("*/tree")
    assert sorted((tree / "src/seen").read_text().split()) == ["1", "2"]
    assert (tree / "data").read_bytes() == data

    # As if its transfer had been cut: it goes on from there.
    (archive,) = uploads.glob("*.tar")
    os.truncate(archive, 1_234_567)
    archive.rename(f"{archive}.part")
    cluster.client.release([single, unready])
    script_there = output(single).split()[-1]
    (out,) = uploads.glob("*/tree/src/out")
    assert script_there == f"{out.parent}/job.sh"
    assert unready.wait().message == "--setup failed with status 1"
    assert (out.parents[1] / "data").read_bytes() == data

    cluster.taskq("prune", "--older-than", "0s")
    eventually(lambda: not os.listdir(uploads))


def test_laptops_job_gets_the_login_and_the_home_there(slurm_over_ssh, cluster, monkeypatch):
    site, laptop = slurm_over_ssh, cluster.sandbox.folder("laptop")
    site.relay(cluster)
    (site.remote_home / "proj").mkdir()
    monkeypatch.setenv("SECRET", "of-the-laptop")
    options = {"on": "hpc", "cwd": laptop / "proj", "env": {"DATA": f"{laptop}/data"}}
    request = build_submission('echo "$PWD|$SECRET|$DATA"', options, away_home=str(laptop))
    greeting, *_, seen = output(cluster.client._send(request, {}, False)).splitlines()
    assert greeting.startswith("Welcome")
    assert seen == f"{site.remote_home}/proj||{site.remote_home}/data"


def test_relay_from_a_laptop_takes_only_a_clouds_variables(monkeypatch):
    for name in ("SLURM_JWT", "SSH_AUTH_SOCK", "HTTPS_PROXY", "VOLC_SECRETKEY"):
        monkeypatch.setenv(name, "of-the-laptop")
    monkeypatch.setattr("taskq.relays.away_home", lambda _: "/Users/me")
    connection = Mock(**{"call.return_value.notes": []})
    for kind, expected in [("slurm", set()), ("volcengine", {"VOLC_SECRETKEY"})]:
        Relays(connection).add("hpc", kind)
        assert set(connection.call.call_args.args[0].spec.environment) == expected
