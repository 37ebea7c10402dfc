"""`taskq compat slurm`, and how its launchers keep out of real Slurm's way."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from taskq import Refused
from taskq_cli.installing import releases, slurm_commands
from taskq_cli.installing.lasting import lasting_command
from taskq_protocol.slurm.launchers import COMMANDS, launcher_text
from tests.harness.shell import TASKQ
from tests.harness.slurm import Slurm, SlurmOverSsh

VERSION = "slurm 22.05.8\n"


def run(*words, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(words, env=environment, capture_output=True, text=True)


def program(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def ours(tmp_path, monkeypatch):
    """Launchers of a taskq that only says how it was called."""
    monkeypatch.setattr(sys, "argv", [str(program(tmp_path / "taskq", 'echo ours "$@"'))])
    slurm_commands.write(folder := tmp_path / "it's ours")
    return folder


def test_it_writes_commands_that_work_and_says_what_comes_first(tmp_path):
    folder, real = tmp_path / "new" / "bin", program(tmp_path / "real" / "squeue", "echo real")
    behind = run(TASKQ, "compat", "slurm", folder, PATH=f"{real.parent}:{folder}")
    assert (behind.returncode, sorted(os.listdir(folder))) == (0, sorted(COMMANDS))
    assert f"warning: {real} is not taskq's, and comes first" in behind.stderr
    assert f"export PATH={folder}:" in behind.stderr
    assert run(folder / "sinfo", "--version").stdout == VERSION
    assert slurm_commands.standing(folder, f"{folder}:{real.parent}") == (True, None, str(real))
    assert slurm_commands.standing(folder, str(tmp_path)) == (False, None, None)


@pytest.mark.parametrize(
    ("started_as", "written"),
    [
        ("/opt/taskq/releases/0.1.0-abc/bin/taskq", [str(releases.COMMAND)]),
        ("/venv/taskq_cli/__main__.py", [sys.executable, "-P", "-m", "taskq_cli"]),
    ],
)
def test_launchers_and_units_outlast_a_release_and_import_nothing_from_their_folder(
    monkeypatch, started_as, written
):
    monkeypatch.setattr(sys, "argv", [started_as])
    assert lasting_command() == written


def test_short_output_is_one_write_so_that_head_breaks_no_pipe():
    reader, writer = socket.socketpair(type=socket.SOCK_SEQPACKET)  # it keeps writes apart
    with reader, writer:
        command = [TASKQ, "--slurm", "scontrol", "show", "hostnames", "n[1-3]"]
        environment = os.environ | {"PYTHONUNBUFFERED": "1"}
        subprocess.run(command, stdout=writer, env=environment, check=True)
        assert reader.recv(100) == b"n1\nn2\nn3\n"


def test_they_start_without_the_libraries_of_the_command_line():
    loaded = run(TASKQ, "--slurm", "scontrol", "show", "hostnames", "n[1-2]", PYTHONVERBOSE=1)
    assert (loaded.stdout, "import 'msgspec'" in loaded.stderr) == ("n1\nn2\n", True)
    assert not any(f"import '{name}'" in loaded.stderr for name in ("typer", "rich"))


@pytest.mark.parametrize("kind", ["program", "link", "broken link", "folder", "pipe"])
def test_it_writes_nothing_where_a_name_is_taken(kind, ours, tmp_path):
    real, taken = program(tmp_path / "real" / "sinfo", "echo real"), tmp_path / "bin" / "sinfo"
    taken.parent.mkdir()
    {
        "program": lambda: os.link(real, taken),
        "link": lambda: taken.symlink_to(ours / "sinfo"),
        "broken link": lambda: taken.symlink_to(tmp_path / "absent"),
        "folder": taken.mkdir,
        "pipe": lambda: os.mkfifo(taken),
    }[kind]()
    before = taken.lstat()
    with pytest.raises(Refused, match="has sinfo already"):
        slurm_commands.write(taken.parent)
    assert (os.listdir(taken.parent), taken.lstat().st_ino) == (["sinfo"], before.st_ino)
    assert run(real).stdout == "real\n"
    assert not (tmp_path / "absent").exists()


def test_they_follow_taskq_through_an_upgrade_and_a_move(ours, tmp_path, monkeypatch):
    link, old = tmp_path / "current", program(tmp_path / "old", "echo old")
    link.symlink_to(old)
    monkeypatch.setattr(sys, "argv", [str(link)])
    slurm_commands.write(ours)
    link.unlink()
    link.symlink_to(program(tmp_path / "new", "echo new"))
    assert run(ours / "sbatch").stdout == "new\n"
    link.unlink()
    assert run(ours / "sbatch", "a b", PATH=tmp_path).stdout == "ours --slurm sbatch a b\n"


def test_the_one_file_writes_commands_that_start_it(executable, tmp_path):
    unpacked = {"TASKQ_UNPACK_DIR": tmp_path / "unpacked"}
    assert run(executable, "compat", "slurm", tmp_path / "bin", **unpacked).returncode == 0
    assert run(tmp_path / "bin" / "squeue", "-V", PATH="", **unpacked).stdout == VERSION


def test_for_a_relay_they_hand_over_to_real_slurm_or_are_absent(ours, tmp_path):
    real = program(tmp_path / "real" / "srun", 'echo real "$@"; cat; exit 7')
    slurm_commands.write(more := tmp_path / "more")
    path = f"{ours}:{more}:{real.parent}:/usr/bin"
    line = f'echo input | PATH="{path}" srun "a  b"'
    handed = run("/bin/sh", "-c", line, TASKQ_REAL_SLURM=1)
    assert (handed.returncode, handed.stdout) == (7, "real a  b\ninput\n")
    absent = run(ours / "srun", PATH=f"{ours}:{more}", TASKQ_REAL_SLURM=1)
    assert (absent.returncode, absent.stdout) == (127, "")
    assert "is taskq's, and not Slurm's" in absent.stderr


def test_real_slurm_is_never_handed_the_id_of_a_job_of_ours(ours, tmp_path):
    real = program(tmp_path / "real" / "srun", 'echo "${SLURM_JOB_ID-none}"')
    variables = {"PATH": real.parent, "TASKQ_REAL_SLURM": 1, "SLURM_JOB_ID": 5}
    assert run(ours / "srun", **variables).stdout == "5\n"
    assert run(ours / "srun", TASKQ_BATCH_JOB=5, **variables).stdout == "none\n"


def test_exported_functions_reach_taskq(tmp_path):
    launcher = program(tmp_path / "srun", "")
    launcher.write_text(launcher_text("srun", ["/bin/bash", "-c", "module"]))
    assert run(launcher, **{"BASH_FUNC_module%%": "() { echo loaded; }"}).stdout == "loaded\n"


@pytest.mark.parametrize("kind", [Slurm, SlurmOverSsh])
def test_a_relay_and_its_jobs_get_real_slurm(kind, ours, sandbox, cluster, monkeypatch):
    site = kind(sandbox, monkeypatch)
    monkeypatch.setenv("PATH", str(ours), prepend=":")
    first = f'export PATH="{ours}:$PATH"'
    if kind is SlurmOverSsh:
        with Path(site.remote_home, ".profile").open("a") as profile:
            print(f"\n{first}", file=profile)
    site.relay(cluster)
    job = cluster.submit(
        f"{first}; squeue -h -j $SLURM_JOB_ID -o %P", on="hpc", option="export=NONE"
    )
    assert (job.wait().state, job.logs()) == ("succeeded", "cpu\n")


def test_a_relay_is_refused_where_ours_are_the_only_ones(
    ours, cluster, node, tmp_path, monkeypatch
):
    (tools := tmp_path / "tools").mkdir()
    for each in Path("/usr/bin").iterdir():
        if each.name not in COMMANDS:
            (tools / each.name).symlink_to(each)
    monkeypatch.setenv("PATH", f"{ours}:{tools}")
    with pytest.raises(Refused, match="is taskq's, and not Slurm's"):
        cluster.client.relays.add("hpc", "slurm")


def test_no_job_inherits_what_tells_the_two_apart(cluster, node, monkeypatch):
    for name in ("TASKQ_REAL_SLURM", "TASKQ_BATCH_JOB", "SLURM_JOB_ID", "SLURM_NTASKS"):
        monkeypatch.setenv(name, "1")
    job = cluster.submit("env | cut -d= -f1 | grep -E 'SLURM|BATCH' || echo none")
    assert (job.wait().state, job.logs()) == ("succeeded", "none\n")
