"""The harness starts most of taskq's processes as forks, which must be like fresh ones."""

import os
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from tests.harness import eventually


def portrait(shell, job):
    with shell.start("logs", "-f", job.id, stdin=PIPE, env={"ODD": "a=\udcff\n"}) as child:
        assert child.stdout.readline() == b"here\n"
        process, shown = psutil.Process(child.pid), Path(f"/proc/{child.pid}")
        fields = ("Name", "Umask", "PPid", "Uid", "Gid", "Groups", "SigIgn", "CapEff")
        status = (shown / "status").read_text().splitlines()
        found = (
            [line for line in status if line.startswith(fields)],
            [(shown / name).read_bytes() for name in ("cmdline", "environ", "limits", "cgroup")],
            (process.cwd(), process.num_fds(), os.getsid(child.pid) == child.pid),
        )
        child.terminate()
        return *found, child.communicate(), child.returncode


@pytest.mark.parametrize("whose", ["own", "another's"])
def test_fork_is_like_a_fresh_start(cluster, node, gate, request, whose):
    account = None if whose == "own" else request.getfixturevalue("alice")
    shell = cluster.shell_of(account)
    job = cluster.client.job(shell.submit("-c", f"echo here; {gate.wait}"))
    eventually(job.logs)
    cluster.sandbox.may_fork = True
    forked = portrait(shell, job)
    cluster.sandbox.may_fork = False
    assert forked == portrait(shell, job)
