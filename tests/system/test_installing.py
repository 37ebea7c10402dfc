"""taskq works when installed, away from its checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.environments import new_environment, required_by
from tests.harness.gpus import SimulatedGpus
from tests.harness.personal import PersonalServer
from tests.harness.requirements import require

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(sandbox):
    """A repository that holds the checkout as it is now, committed or not."""
    require(shutil.which("git") and (CHECKOUT / ".git").exists(), "git and a clone")
    folder = sandbox.folder("repository")
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "test"]):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_taskq_runs_a_job(sandbox, repository, source):
    venv, present = sandbox.root / "venv", required_by("taskq-gpu")
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=repository)
        [target] = repository.glob("dist/*.whl")
    else:
        target, present = f"git+file://{repository}", [*present, "hatchling"]
    new_environment(venv, present)
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", venv / "bin" / "python"]
    run(*pip, "install", "--no-index", "--no-build-isolation", target, cwd=sandbox.work)
    shutil.rmtree(repository)

    server = PersonalServer(sandbox, gpus=SimulatedGpus(sandbox, 1), executable=venv / "bin/taskq")
    assert server.taskq("run", "--gpus", 1, "printenv", "CUDA_VISIBLE_DEVICES").stdout == "0\n"
    [units] = venv.glob("lib/*/site-packages/taskq_cli/installing/units")
    assert {unit.name: unit.read_text() for unit in units.iterdir()} == {
        unit.name: unit.read_text() for unit in (CHECKOUT / "systemd").iterdir()
    }
    assert "A100" in server.taskq("nodes").stdout
    assert str(venv) in " ".join(server.process("agent").cmdline())
