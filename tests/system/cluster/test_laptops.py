"""Jobs from a machine that has logged in: with the nodes' home folder, and with one of its own."""

import os
import shutil

import pytest

from tests.harness import accounts, eventually
from tests.harness.conda import stand_in_conda
from tests.harness.lab import Lab
from tests.harness.machines import Machine
from tests.harness.shell import Shell
from tests.system.uploads.projects import copies_on, project

CANARY = "canary-0f-the-laptop"


class Site:
    """A node on which carol has `home`, and machines from which she logs in."""

    def __init__(self, sandbox, tools):
        self.sandbox, self.lab = sandbox, Lab(sandbox)
        self.carol = accounts.made_up("carol", 45001, tools)
        self.home = self.folder("home-of-carol")
        self.machine = Machine(sandbox)
        self.give_shell("/bin/bash")
        self.node = self.lab.join_node("gpu1", machine=self.machine, executable=self.carol.taskq)

    def folder(self, name):
        folder = self.sandbox.folder(name)
        os.chown(folder, self.carol.uid, self.carol.gid)
        return folder

    def give_shell(self, shell):
        self.machine._extend("/etc/passwd", [f"carol:x:45001:45001::{self.home}:{shell}\n"])

    def log_in(self, home, machine=None):
        seat = Shell(self.sandbox, self.sandbox.folder(f"seat-{os.urandom(4).hex()}"))
        seat.machine, seat.cwd = machine, home
        seat.env |= {"HOME": str(home), "AWS_SECRET_ACCESS_KEY": CANARY, "USER": CANARY}
        seat.env |= {"PATH": f"/{CANARY}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": CANARY}
        seat.taskq("login", self.lab.client.admin.invite("carol"))
        return seat


@pytest.fixture
def site(sandbox, tools):
    return Site(sandbox, tools)


def variables(text):
    return dict(line.partition("=")[::2] for line in text.splitlines())


def test_a_laptops_job_starts_from_the_login_on_its_node(site):
    (site.home / "proj").mkdir()
    (site.home / "proj" / "in").write_text("from the node\n")
    (site.home / ".profile").write_text(
        "echo noise; read answer; PATH=$HOME/bin:$PATH; setsid sleep 600 &\n"
        "export CUDA_VISIBLE_DEVICES=7 A=profile B=profile\n"
        "case $- in *i*) export CONDA=yes; esac\n"
    )
    own = site.folder("laptop")
    laptop = site.log_in(own)

    notify = ["--notify", 'cmd:echo "$A $USER $PWD" >~/told']
    seen = variables(laptop.taskq("run", "--env", "B=given", *notify, "env").stdout)
    assert (seen["HOME"], seen["PWD"], seen["USER"]) == (str(site.home), str(site.home), "carol")
    assert seen["PATH"].startswith(f"{site.home}/bin:")
    assert (seen["A"], seen["B"], seen["CONDA"]) == ("profile", "given", "yes")
    assert seen["CUDA_VISIBLE_DEVICES"] == ""
    assert "noise" not in seen
    told = site.home / "told"
    eventually(lambda: told.exists() and told.read_text() == f"profile carol {site.home}\n")
    seen = variables(laptop.taskq("--slurm", "srun", "--export=ALL,B=given", "env").stdout)
    assert (seen["PWD"], seen["A"], seen["B"]) == (str(site.home), "profile", "given")
    assert CANARY not in str(seen)

    # The laptop's shell has expanded some of these, and not others.
    paths = ["--cwd", "~/proj", "-o", own / "out", "--input", "~/proj/in", "--env", "D=~/data"]
    inner = f"{site.carol.taskq} run --gpus 0 printenv A"
    job = laptop.submit("--clean-env", *paths, "-c", f"pwd; cat; echo $D; {inner}")
    laptop.taskq("wait", job)
    lines = (site.home / "out").read_text().splitlines()
    assert lines[:3] == [f"{site.home}/proj", "from the node", f"{site.home}/data"]
    assert "profile" in lines[3:]
    assert laptop.json("show", job)["cwd"] == "~/proj"

    laptop.taskq("resubmit", "--clean-env", "--hold", job)
    (own / "only-here").mkdir()
    lost = laptop.taskq("run", "true", cwd=own / "only-here", check=False)
    assert lost.returncode
    assert "--upload" in lost.stderr
    assert not any(
        CANARY.encode() in it.read_bytes() for it in site.lab.home.glob("broker/ledger*")
    )
    assert sorted(os.listdir(own)) == ["only-here"]


@pytest.mark.on_sqlite
def test_a_laptops_code_runs_in_the_nodes_conda(site):
    conda = stand_in_conda(site.home)
    (site.home / ".profile").write_text(f"export CONDA_EXE={conda}\n")
    (site.home / "there.sh").write_text("conda activate train\necho $ACTIVE\n")
    own = site.sandbox.folder("laptop")
    laptop = site.log_in(own)
    assert laptop.taskq("run", "bash", "there.sh").stdout == "train\n"

    root = project(own / "proj", {"env.sh": "conda activate sent\n"})
    options = ["--upload", "--cwd=~/proj", f"--setup=source {root}/env.sh", f"--env=P={root}"]
    job = laptop.submit(*options, "--hold", "env")
    shutil.rmtree(root)
    laptop.taskq("release", job)
    laptop.taskq("wait", job)
    seen, (copy,) = variables(laptop.taskq("logs", job).stdout), copies_on(site.node)
    assert (seen["ACTIVE"], seen["P"], seen["PWD"]) == ("sent", f"{copy}/tree", f"{copy}/tree")
    assert CANARY not in str(seen)
    status = copy.parent.stat()
    assert (status.st_uid, status.st_mode & 0o077) == (site.carol.uid, 0)
    assert not (site.lab.home / "broker/uploads").stat().st_mode & 0o077


def test_only_the_very_same_home_counts_as_shared(site):
    workstation = site.log_in(site.home)
    assert workstation.taskq("run", "printenv", "AWS_SECRET_ACCESS_KEY").stdout == f"{CANARY}\n"

    lookalike = Machine(site.sandbox)
    lookalike.mount_disk(site.home)
    laptop = site.log_in(site.home, lookalike)
    assert CANARY not in laptop.taskq("run", "--cwd", "~", "env").stdout


def test_any_shell_gives_its_login(site):
    laptop = site.log_in(site.folder("laptop"))
    profile = site.home / ".profile"
    profile.write_text("export A=found; exec /bin/sh\n")
    (site.home / ".zprofile").write_text("export A=found\n")
    (site.home / ".login").write_text("setenv A found\n")
    (site.home / ".config/fish").mkdir(parents=True)
    (site.home / ".config/fish/config.fish").write_text("set -x A found\n")
    for shell in filter(None, map(shutil.which, ["bash", "false", "zsh", "tcsh", "fish"])):
        site.give_shell(shell)
        assert laptop.taskq("run", "printenv", "A").stdout == "found\n", shell

    site.give_shell("/bin/bash")
    profile.write_text("exit\n")
    assert "ends that shell" in laptop.taskq("run", "true", check=False).stderr

    profile.write_text("touch ~/hanging; sleep 600\n")
    job = laptop.submit("true")
    eventually((site.home / "hanging").exists)
    laptop.taskq("cancel", job)
    eventually(lambda: site.lab.client.job(job).info().state == "cancelled")
