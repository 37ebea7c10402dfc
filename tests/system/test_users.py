"""Whose jobs an agent runs, and as whom."""

import pytest

from taskq_protocol.errors import Refused
from tests.harness import until
from tests.harness.requirements import require_root


def test_root_agent_runs_a_job_as_its_submitter(cluster, alice):
    cluster.add_node(executable=alice.taskq)
    result = cluster.shell_of(alice).taskq("run", "-c", "id -un; id -G; touch made")
    name, *groups = result.stdout.split()
    assert name == alice.name
    assert str(alice.gid) in groups
    assert "0" not in groups
    assert (cluster.work / "made").stat().st_uid == alice.uid
    assert [job.user for job in cluster.client.jobs()] == [alice.name]


def test_output_is_opened_with_the_submitters_rights(cluster, alice):
    cluster.add_node(executable=alice.taskq)
    output = cluster.sandbox.folder("roots-own") / "out.log"
    info = cluster.client.job(cluster.shell_of(alice).submit("-o", output, "true")).wait()
    assert (info.state, info.reason) == ("failed", "launch")
    assert not output.exists()


def test_user_can_neither_cancel_nor_read_anothers_job(cluster, gate, alice, bob):
    cluster.add_node(executable=alice.taskq)
    id = cluster.shell_of(alice).submit("-c", f"echo private; {gate.command}")
    job = cluster.client.job(id)
    until(job, state="running")
    for command in ("cancel", "logs"):
        result = cluster.shell_of(bob).taskq(command, id, check=False)
        assert (result.returncode, result.stdout) == (1, "")
    gate.open()
    assert job.wait().state == "succeeded"


def test_roots_jobs_need_allow_root(cluster):
    require_root()
    cluster.add_node(allow_root=False)
    with pytest.raises(Refused, match="allow_root"):
        cluster.submit("true")


def test_ordinary_users_agent_runs_only_their_jobs(cluster, alice, bob):
    cluster.reconfigure(admins=[alice.name])  # no one else may connect an agent
    cluster.add_node(account=alice)
    assert cluster.shell_of(alice).taskq("run", "id", "-un").stdout == f"{alice.name}\n"
    refusal = cluster.shell_of(bob).taskq("submit", "true", check=False)
    assert refusal.returncode == 1
    assert alice.name in refusal.stderr
