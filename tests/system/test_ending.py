"""However a job ends, it leaves no process behind."""

import shlex
from typing import NamedTuple

import psutil
import pytest

from tests.harness import eventually, processes, until
from tests.harness.accounts import ME
from tests.harness.cluster import Cluster
from tests.harness.personal import PersonalServer
from tests.harness.requirements import require_root
from tests.harness.shell import Shell


def unruly(gate):
    """Shell text that leaves three processes at `gate`, each hard to end in its own way."""
    waits, deaf = shlex.quote(gate.wait), shlex.quote(f"trap '' TERM; {gate.wait}")
    return (
        f"sh -c {deaf} & "  # ignores SIGTERM
        f"(setsid sh -c {waits} &); "  # daemonises
        f"(env -i setsid /bin/sh -c {deaf} >/dev/null 2>&1 &); "  # both, and hides where it is from
    )


class Queue(NamedTuple):
    shell: Shell
    user: str


@pytest.fixture(params=["root", "ordinary user", "ordinary user under a root agent"])
def queue(request, sandbox):
    if request.param == "root":
        require_root()
        return Queue(PersonalServer(sandbox).shell, "root")
    if request.param == "ordinary user" and ME != "root":
        return Queue(PersonalServer(sandbox).shell, ME)
    alice = request.getfixturevalue("alice")
    if request.param == "ordinary user":
        return Queue(PersonalServer(sandbox, account=alice).shell, alice.name)
    cluster = Cluster(sandbox)
    cluster.add_node(executable=alice.taskq)
    return Queue(cluster.shell_of(alice), alice.name)


@pytest.mark.parametrize(
    ("command", "state", "reason"),
    [(["cancel"], "cancelled", "user"), (["update", "--time", "0.1s"], "failed", "timeout")],
    ids=["cancel", "time limit"],
)
def test_nothing_is_left_of_an_unruly_job(queue, gate, command, state, reason):
    id = queue.shell.submit("--time", "1h", "--grace", "0.2s", "-c", unruly(gate) + gate.command)
    members = [gate.reached(count) for count in (1, 2, 3, 4)]
    assert {process.username() for process in members} == {queue.user}
    queue.shell.taskq(*command, id)
    assert queue.shell.taskq("wait", id, check=False).returncode == 1
    assert not any(map(processes.alive, members))
    job = queue.shell.json("show", id)
    assert (job["state"], job["reason"]) == (state, reason)


def test_job_whose_keeper_was_killed_can_still_be_cancelled(queue, sandbox):
    strays, main = sandbox.gate(), sandbox.gate()
    id = queue.shell.submit("--grace", "0.2s", "-c", f"{unruly(strays)} trap '' TERM; {main.wait}")
    members = [main.reached(), *map(strays.reached, (1, 2, 3))]
    eventually(lambda: queue.shell.json("show", id)["state"] == "running")
    processes.end(members[0].parent())
    queue.shell.taskq("cancel", id)
    assert queue.shell.taskq("wait", id, check=False).returncode == 1
    assert not any(map(processes.alive, members))


def test_time_limit_ends_a_job_while_the_daemons_are_down(cluster, node, gate):
    job = cluster.submit(unruly(gate) + gate.command, time="3s", grace="0.2s")
    members = [gate.reached(count) for count in (1, 2, 3, 4)]
    node.agent.kill()
    cluster.broker.kill()
    eventually(lambda: not any(map(processes.alive, members)))
    cluster.broker.start()
    node.agent.start()
    assert job.wait().reason == "timeout"


def test_normal_exit_is_followed_by_the_same_sweep(cluster, node, sandbox):
    strays, main = sandbox.gate(), sandbox.gate()
    job = cluster.submit(unruly(strays) + main.command, grace="0.2s")
    members = [strays.reached(count) for count in (1, 2, 3)]
    main.open()
    assert job.wait().state == "succeeded"
    assert not any(map(processes.alive, members))


def test_job_keeps_its_gpu_through_the_grace_period(cluster, sandbox):
    node = cluster.add_node(gpus=1)
    working, saving = sandbox.gate(), sandbox.gate()
    on_term = shlex.quote(f"{saving.wait}; echo saved; exit 0")
    job = cluster.submit(f"trap {on_term} TERM; {working.wait}", gpus=1, grace="1h")
    working.reached()
    following = cluster.submit("true", gpus=1)
    job.cancel()
    saving.reached()
    until(job, state="running")
    assert (following.info().state, node.gpu_states()) == ("pending", ["allocated"])
    saving.open()
    assert job.wait().state == "cancelled"
    assert job.logs().endswith("saved\n")
    assert following.wait().state == "succeeded"


def test_cancel_ends_a_suspended_job(cluster, node, gate):
    job = cluster.submit(gate.command)
    process = gate.reached()
    process.suspend()
    job.cancel()
    assert job.wait().state == "cancelled"
    assert not processes.alive(process)


def test_cancel_right_after_submit_leaves_nothing(cluster, node, gate):
    jobs = []
    for _ in range(20):
        jobs.append(cluster.submit(gate.command))
        jobs[-1].cancel()
    assert {job.wait().state for job in jobs} == {"cancelled"}
    assert not any(map(psutil.pid_exists, gate.arrivals))
