"""Snapshots in a project folder that a group shares."""

import os
import stat
import struct
import subprocess
from pathlib import Path

import pytest

from tests.client.snapshot.projects import commit, git, write
from tests.harness.requirements import require
from tests.harness.shared import cluster, node, own_work, sandbox

__all__ = ["cluster", "node", "own_work", "sandbox"]

LAB = 45200


def test_snapshot_is_its_owners_alone_whatever_the_umask(cluster, project):
    write(project, {"keys/token": "hush"})
    (project / "keys/token").chmod(0o640)
    project.chmod(0o755)
    id = cluster.shell.submit("--snapshot", "true", cwd=project, umask=0)
    copy = Path(cluster.client.job(id).info().snapshot)
    assert stat.S_IMODE(copy.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE((copy / "keys/token").stat().st_mode) == 0o640
    assert not (project / ".taskq").stat().st_mode & 0o022


@pytest.fixture
def shared(cluster, alice, bob):
    """A project of the group LAB, which outsiders may enter."""
    folder = cluster.sandbox.numbered_folder("shared")
    folder.chmod(0o755)
    commit(folder, {"train.py": "print(1)", "secret.yaml": "hush", "alices.yaml": "mine"})
    subprocess.run(["chown", "-R", f"{alice.uid}:{LAB}", folder], check=True)
    subprocess.run(["chmod", "-R", "ug+rwX,o+rX", folder], check=True)
    (folder / "secret.yaml").chmod(0o640)
    (folder / "alices.yaml").chmod(0o600)
    write(cluster.sandbox.root, {"gitconfig": "[safe]\ndirectory = *\n"})
    (cluster.sandbox.root / "gitconfig").chmod(0o644)
    return folder


def snapshot(cluster, folder, account, umask):
    options = {"cwd": folder, "umask": umask, "extra_groups": [LAB]}
    options["env"] = {"GIT_CONFIG_GLOBAL": str(cluster.sandbox.root / "gitconfig")}
    shell = cluster.shell_of(account)
    id = shell.submit("--snapshot", "--hold", "--wait-for-node", "true", **options)
    return Path(shell.json("show", id)["snapshot"])


def can_read(path, uid, gid):
    command = ["cat", path]
    reading = subprocess.run(command, user=uid, group=gid, extra_groups=[], capture_output=True)
    return reading.returncode == 0


@pytest.mark.parametrize("setgid", [0, stat.S_ISGID])
@pytest.mark.parametrize("umask", [0o077, 0o022, 0o000])
def test_two_members_snapshot_and_no_outsider_reads(cluster, shared, alice, bob, umask, setgid):
    shared.chmod(0o775 | setgid)
    for member in (alice, bob):
        copy = snapshot(cluster, shared, member, umask)
        assert copy.parent.parent == shared / ".taskq"
        assert can_read(copy / "secret.yaml", member.uid, member.gid)
        assert (copy / "secret.yaml").stat().st_gid == LAB
        assert (copy / "alices.yaml").exists() == (member == alice)
        outsider = (45201, member.gid)
        assert can_read(shared / "train.py", *outsider)
        assert not can_read(copy / "secret.yaml", *outsider)
        assert not can_read(copy / ".git/index", *outsider)
    assert can_read(shared / ".taskq/.gitignore", bob.uid, bob.gid)
    assert git(shared, "-c", "safe.directory=*", "--git-dir=.git", "status", "--porcelain") == ""


def let_in(folder, uid, kind):
    """As `setfacl -m u:UID:rwx`, in the kernel's own format."""
    anyone = 0xFFFFFFFF
    entries = [(1, 7, anyone), (2, 7, uid), (4, 5, anyone), (16, 7, anyone), (32, 5, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(folder, f"system.posix_acl_{kind}", acl)
    except OSError:
        require(False, "a file system with ACLs")


def test_acl_lets_a_colleague_snapshot_and_nobody_read(cluster, shared, alice, bob):
    let_in(shared, bob.uid, "access")
    let_in(shared, bob.uid, "default")
    assert not can_read(shared / "secret.yaml", bob.uid, bob.gid)
    assert not can_read(snapshot(cluster, shared, alice, 0) / "secret.yaml", bob.uid, bob.gid)
    assert snapshot(cluster, shared, bob, 0).parent.parent == shared / ".taskq"


def test_colleagues_closed_store_is_no_obstacle(cluster, shared, alice, bob):
    (shared / ".taskq").mkdir(0o700)
    os.chown(shared / ".taskq", alice.uid, alice.gid)
    assert (snapshot(cluster, shared, bob, 0o022) / "train.py").exists()


def test_untrusted_repository_is_refused_with_gits_remedy(cluster, shared, bob):
    result = cluster.shell_of(bob).taskq("submit", "--snapshot", "true", cwd=shared, check=False)
    assert result.returncode
    assert f"safe.directory {shared}" in result.stderr
