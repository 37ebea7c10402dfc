"""taskq on conda's Python. CONDA_TEST_PREFIXES lists environments in which it is installed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.gpus import SimulatedGpus
from tests.harness.personal import PersonalServer
from tests.harness.requirements import require

PREFIXES = [Path(each) for each in os.environ.get("CONDA_TEST_PREFIXES", "").split(":") if each]
WANTED = "conda environments with taskq in CONDA_TEST_PREFIXES, as .ci/run makes them"
ROOT, PACKAGES = Path(__file__).parents[2], ("agent", "broker", "cli", "client", "protocol")


@pytest.fixture(params=PREFIXES or [None], ids=lambda prefix: prefix and prefix.name)
def installed(request):
    require(request.param, WANTED)
    return request.param / "bin" / "taskq"


def test_chain_of_gpu_jobs(installed, sandbox):
    server = PersonalServer(sandbox, gpus=SimulatedGpus(sandbox, 2), executable=installed)
    a = server.shell.submit("--gpus", 2, "-c", "echo $CUDA_VISIBLE_DEVICES | tee first")
    b = server.shell.submit("--gpus", 2, "--after", a, "cat", "first")
    assert server.taskq("logs", "-f", b).stdout == "0,1\n"
    assert "A100" in server.taskq("nodes").stdout
    assert server.process("agent").exe().startswith(str(installed.parent))


def test_it_has_all_that_taskq_uses_of_the_c_library(installed):
    """It is built for glibc 2.17, as is the one file's, and so lacks such as `os.memfd_create`."""
    sources = (path for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    use = r"(?<![\w.`/])os\.\w+(?=\()"
    calls = {call for path in sources for call in re.findall(use, path.read_text())}
    assert "os.fork" in calls
    program = "\n".join(["import os", *sorted(calls)])
    subprocess.run([installed.with_name("python"), "-c", program], check=True)


def test_job_through_slurm(installed, sandbox, slurm):
    server = PersonalServer(sandbox, executable=installed)
    server.taskq("relay", "add", "hpc", "--kind", "slurm", "--option", "poll_interval=0.2s")
    said = server.taskq("run", "--on", "hpc", "printenv", "SLURM_JOB_ID").stdout
    assert said.split() == [server.shell.json("show", 1)["remote_id"]] == list(slurm.jobs())


def test_conda_activate_gives_that_python_or_fails_the_job(cluster, node):
    prefix = next((each for each in PREFIXES if (each / "bin" / "conda").exists()), None)
    require(prefix, WANTED)
    variables = {"CONDA_EXE": prefix / "bin" / "conda", "HOME": cluster.work}
    for target, state, output in ((prefix, "succeeded", prefix), ("missing", "failed", "missing")):
        text = f"conda activate {target}; python -c 'import sys; print(sys.prefix)'"
        (cluster.work / "job.sh").write_text(f"#!/bin/bash\n{text}\n")
        for command in (text, ["./job.sh"]):
            job = cluster.submit(command, env=variables)
            assert job.wait().state == state
            assert str(output) in job.logs()
