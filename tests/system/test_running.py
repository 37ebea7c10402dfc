"""A job runs as it would have in its submitter's shell, and its end is reported truly."""

import json
import os
import signal
import sys

import pytest

from tests.harness import until
from tests.harness.accounts import ME
from tests.harness.environments import new_environment

pytestmark = pytest.mark.usefixtures("node")

AWKWARD = [b"two words", b"it's", b'"quoted"', b"a\nb", b"", b"$HOME", b"*", b"--gpus", b"\xff\xfe"]


def environment_of(job):
    assert job.wait().state == "succeeded"
    return dict(entry.split("=", 1) for entry in job.logs().split("\0") if entry)


def test_job_succeeds_and_is_described(cluster, node):
    job = cluster.submit("echo out; echo err >&2", name="greeting")
    info = job.wait()
    assert (info.state, info.exit_code, info.attempt) == ("succeeded", 0, 1)
    assert (info.name, info.user, info.node, info.cwd) == ("greeting", ME, node.name, os.getcwd())
    assert info.submitted_at <= info.started_at <= info.ended_at
    assert job.logs() == "out\nerr\n"


def test_exit_code_and_signal_are_reported(cluster):
    exited, killed = cluster.submit("exit 7").wait(), cluster.submit("kill -USR1 $$").wait()
    assert (exited.state, exited.reason, exited.exit_code) == ("failed", "exit", 7)
    assert (killed.state, killed.reason, killed.signal) == ("failed", "signal", signal.SIGUSR1)


def test_run_streams_the_log_and_exits_as_the_job_did(cluster):
    result = cluster.taskq("run", "-c", "echo hello; exit 7", check=False)
    assert (result.stdout, result.returncode) == ("hello\n", 7)


def test_awkward_arguments_arrive_intact(cluster):
    result = cluster.taskq("run", "--", "printf", r"%s\0", *AWKWARD)
    assert os.fsencode(result.stdout).split(b"\0")[:-1] == AWKWARD


def test_awkward_bytes_survive_the_ledger(cluster):
    folder = cluster.work / os.fsdecode(b"caf\xe9 dir")
    folder.mkdir()
    script = r'printf "%s\0" "$(pwd -P)" "$ODD" "$@"'
    id = cluster.shell.submit(
        "--hold",
        "sh",
        "-c",
        script,
        "sh",
        *AWKWARD,
        cwd=folder,
        env={"ODD": os.fsdecode(b"\xfd\n")},
    )
    cluster.broker.restart()
    cluster.taskq("release", id)
    log = os.fsencode(cluster.taskq("logs", "-f", id).stdout)
    assert log.split(b"\0")[:-1] == [bytes(folder), b"\xfd\n", *AWKWARD]


def test_submitters_virtual_environment_is_the_jobs(cluster):
    venv = cluster.work / "venv"
    (new_environment(venv) / "only_here.py").touch()
    activated = {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{os.environ['PATH']}"}
    code = "import only_here, os, sys; print(sys.prefix, os.environ['VIRTUAL_ENV'])"
    result = cluster.taskq("run", "python", "-c", code, env=activated)
    assert result.stdout.split() == [str(venv), str(venv)]


def test_job_has_its_submitters_environment_and_not_the_agents(cluster, monkeypatch):
    other = cluster.add_node(env={"AGENTS_OWN": "1"})
    monkeypatch.setenv("MINE", "kept")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    monkeypatch.setenv("SLURM_JOB_ID", "99")
    monkeypatch.setenv("TASKQ_ARRAY_INDEX", "3")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    job = cluster.submit(["env", "-0"], env={"GIVEN": "a=b"}, on=[other.name])
    expected = {
        "MINE": "kept",
        "GIVEN": "a=b",
        "TASKQ_JOB_ID": job.id,
        "TASKQ_ATTEMPT": "1",
        "TASKQ_GPUS": "0",
        "CUDA_VISIBLE_DEVICES": "",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PYTHONUNBUFFERED": "1",
        "AGENTS_OWN": None,
        "SLURM_JOB_ID": None,
    }
    environment = environment_of(job)
    assert {key: environment.get(key) for key in expected} == expected
    assert not environment.get("TASKQ_ARRAY_INDEX")


def test_clean_env_passes_only_what_is_named(cluster, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    environment = environment_of(cluster.submit(["env", "-0"], clean_env=True, env={"GIVEN": "1"}))
    assert "SECRET" not in environment
    assert environment["GIVEN"] == "1"


def test_gpu_jobs_side_by_side_get_their_own_devices_and_ports(cluster, gate):
    cluster.add_node(gpus=3)
    jobs = [cluster.submit(f"env -0; {gate.command}", gpus=count) for count in (2, 1)]
    gate.reached(2)
    gate.open()
    pair, single = map(environment_of, jobs)
    assert pair["CUDA_VISIBLE_DEVICES"] == ",".join(map(str, jobs[0].info().gpu_indices))
    assert (pair["TASKQ_GPUS"], single["TASKQ_GPUS"]) == ("2", "1")
    assert pair["MASTER_PORT"] != single["MASTER_PORT"]


def test_job_has_its_submitters_folder_and_umask(cluster):
    (cluster.work / "sub").mkdir()
    result = cluster.taskq("run", "--cwd", "sub", "-c", "pwd -P; umask", umask=0o027)
    assert result.stdout.split() == [str(cluster.work / "sub"), "0027"]


def test_job_inherits_no_descriptor_input_or_signal_setting_from_taskq(cluster):
    job = cluster.submit(["sh", "-c", "cat; ls /proc/$$/fd"])
    signals = cluster.submit(["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"])
    cluster.client.wait([job.id, signals.id])
    assert job.logs().split() == ["0", "1", "2"]
    ordinary_signals = (1 << 31) - 1
    assert [int(mask, 16) & ordinary_signals for mask in signals.logs().split()[1::2]] == [0, 0]


def test_script_needs_no_run_bit(cluster):
    script = cluster.work / "train.py"
    script.write_text(f"#!{sys.executable}\nimport json, sys; print(json.dumps(sys.argv[1:]))")
    job = cluster.submit(["./train.py", "a b"])
    assert job.wait().state == "succeeded"
    assert json.loads(job.logs()) == ["a b"]


@pytest.mark.parametrize("command", ["kill -KILL 0", "kill -TERM 0"])
def test_job_that_signals_its_own_group_harms_nothing_else(cluster, gate, command):
    neighbour = cluster.submit(gate.command)
    until(neighbour, state="running")
    assert cluster.submit(command).wait().reason == "signal"
    gate.open()
    assert neighbour.wait().state == "succeeded"
