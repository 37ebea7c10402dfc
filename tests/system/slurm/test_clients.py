"""Real programs that speak Slurm run the scripts in clients/ on taskq's nodes.

Lightning and Snakemake are large, so those tests run only where they are on the PATH.
"""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import eventually
from tests.harness.machines import Network
from tests.system.slurm.sides import Taskq

CLIENTS = Path(__file__).with_name("clients")

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def side(sandbox, monkeypatch):
    monkeypatch.setenv("HOME", str(sandbox.folder("researcher")))
    return Taskq(sandbox, Network(sandbox))


def run(side, *command, code=0):
    __tracebackhide__ = True
    command = ["sh", "-c", f'exec {side.on_node1} "$@"', "sh", *command]
    done = subprocess.run(command, env=side.env, capture_output=True, text=True, timeout=300)
    print(done.stderr)
    assert done.returncode == code, done.stdout
    return done.stdout.splitlines()


def test_submitit_maps_fails_cancels_and_resumes(side):
    nodes = ["node1", "node2"]
    assert run(side, sys.executable, CLIENTS / "with_submitit.py") == [
        "cluster: slurm",
        "map: [1, 4, 9]",
        "failure: True",
        f"ranks: {[(0, 2, 0, 0, nodes), (1, 2, 1, 0, nodes)]}",
        "resumed: True",
        "time-out: 9 True",
        "states: COMPLETED FAILED CANCELLED COMPLETED",
    ]


def test_hydra_sweeps(side):
    sweep = ["--multirun", "hydra/launcher=submitit_slurm", "+rate=1,2"]
    run(side, sys.executable, CLIENTS / "with_hydra.py", *sweep)
    assert [Path(f"rate-{rate}").read_text() for rate in (1, 2)] == ["0", "1"]


def test_dask_jobqueue_starts_and_ends_its_workers(side):
    assert run(side, sys.executable, CLIENTS / "with_dask.py") == ["sum: 10", "jobs: True"]
    eventually(lambda: side.state("70001") == side.state("70002") == "ended")


@pytest.mark.skipif(not (FABRIC := shutil.which("fabric")), reason="needs Lightning's fabric")
def test_lightning_trains_on_two_nodes_and_resumes(side):
    train = f"srun {Path(FABRIC).with_name('python')} {CLIENTS}/with_lightning.py"
    options = ["-pboth", "-N2", "--ntasks-per-node=1", "--mem=2G", "--open-mode=append"]
    side.env["GLOO_SOCKET_IFNAME"] = "eth0"
    [job] = run(side, "sbatch", "--parsable", "-olog", *options, "--wrap", train)

    def until_both(sign):
        files = [Path(f"{sign}.{rank}") for rank in (0, 1)]
        eventually(lambda: all(map(Path.exists, files)), describe=log.read_text, patience=150)
        return files

    log = Path("log")
    until_both("training")
    run(side, "scancel", "--signal=USR1", job)
    results = until_both("done")
    eventually(lambda: side.state(job) == "ended")
    assert [path.read_text() for path in results] == ["nodes [0, 1], resumed: True"] * 2
    assert run(side, "sacct", "-nXP", "-j", job, "-o", "State") == ["COMPLETED"]


@pytest.mark.skipif(
    not (SNAKEMAKE := shutil.which("snakemake")),
    reason="needs snakemake, with snakemake-executor-plugin-slurm",
)
def test_snakemake_runs_a_workflow_and_sees_a_failure(side):
    shutil.copy(CLIENTS / "Snakefile", ".")
    snakemake = [SNAKEMAKE, "--executor=slurm", "--jobs=3", "--keep-going"]
    snakemake += ["--default-resources", "slurm_account=lab"]
    run(side, *snakemake, "--slurm-init-seconds-before-status-checks=2", "all", "broken", code=1)
    assert Path("joined").read_text() == "1 2\n2 2\n1 GPU\n"
