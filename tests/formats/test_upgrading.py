"""The last release and this code work together, so a cluster is upgraded a daemon at a time."""

import shutil
from pathlib import Path

import pytest

import taskq_agent
import taskq_protocol
from taskq import Refused
from tests.harness import eventually, processes, until
from tests.harness.cluster import Cluster
from tests.harness.personal import PersonalServer
from tests.harness.release import released_taskq
from tests.harness.shell import TASKQ, Shell
from tests.system.uploads.projects import project

pytestmark = pytest.mark.on_sqlite


@pytest.fixture
def released(tools):
    return released_taskq(tools)


@pytest.fixture(params=["released agent", "released broker"])
def versions(request, released):
    """The commands of the broker and of the agent."""
    return (TASKQ, released) if request.param == "released agent" else (released, TASKQ)


def start_cluster(sandbox, broker, agent):
    cluster = Cluster(sandbox, start=False)
    cluster.shell.executable = broker
    cluster.broker.start()
    assert bool(cluster.client.ping().features) == (broker == TASKQ)  # the release declares none
    return cluster, cluster.add_node(gpus=2, executable=agent)


def upgrade(cluster, node):
    cluster.shell.executable = node.shell.executable = TASKQ
    cluster.broker.restart()
    node.agent.restart()


def is_released(keeper, released):
    """Its module path is among its arguments."""
    assert keeper.name() == "taskq-keeper"
    return any(word.startswith(str(released.parent)) for word in keeper.cmdline())


def test_versions_run_jobs_together(sandbox, versions, released, gate):
    cluster, node = start_cluster(sandbox, *versions)
    with node.outside_process(gpu=0):
        on_gpu = cluster.submit("echo GPU $CUDA_VISIBLE_DEVICES; exit 3", gpus=1)
        assert (on_gpu.wait().exit_code, on_gpu.logs()) == (3, "GPU 1\n")

    redirected = cluster.submit("echo out; echo error >&2", output="job.out")
    assert redirected.wait().state == "succeeded"
    assert redirected.logs() == (cluster.work / "job.out").read_text() == "out\nerror\n"

    scratch = cluster.submit("touch $TMPDIR/kept", env={"TMPDIR": str(cluster.work)})
    assert scratch.wait().state == "succeeded"
    assert (cluster.work / "kept").exists()

    cancelled = cluster.submit(f"echo so far; {gate.command}", gpus=2)
    process = gate.reached()
    assert is_released(process.parent(), released) == (node.shell.executable == released)
    until(cancelled, state="running")
    eventually(lambda: cancelled.logs() == "so far\n")
    cancelled.cancel()
    assert cancelled.wait().state == "cancelled"
    assert not processes.alive(process)


def test_versions_relay_jobs_together(slurm, sandbox, versions, gate):
    cluster, _ = start_cluster(sandbox, *versions)
    relay = slurm.relay(cluster).name
    plain = cluster.submit("echo relayed; exit 4", on=relay)
    redirected = cluster.submit("echo elsewhere", on=relay, output="job.out")
    cancelled = cluster.submit(gate.command, on=relay)

    assert (plain.wait().exit_code, plain.logs()) == (4, "relayed\n")
    assert redirected.wait().state == "succeeded"
    assert redirected.logs() == (cluster.work / "job.out").read_text() == "elsewhere\n"
    process = gate.reached()
    cancelled.cancel()
    assert cancelled.wait().state == "cancelled"
    eventually(lambda: not processes.alive(process))


def test_jobs_that_the_release_started_outlive_the_upgrade(sandbox, released, gate):
    cluster, node = start_cluster(sandbox, released, released)
    text, endless = f"echo before; {gate.wait}; echo after; exit", sandbox.gate()
    plain = cluster.submit(f"{text} 41", gpus=1)
    redirected = cluster.submit(f"{text} 42", output="job.out")
    cancelled = cluster.submit(endless.command, gpus=1)
    queued = cluster.submit("echo queued", gpus=2)
    gate.reached(2)
    process = endless.reached()
    assert is_released(process.parent(), released)
    for job in (plain, redirected, cancelled):
        until(job, state="running")

    upgrade(cluster, node)

    eventually(
        lambda: "an older taskq started it" in cluster.taskq("exec", plain, check=False).stderr
    )
    cancelled.cancel()
    assert cancelled.wait().state == "cancelled"
    assert not processes.alive(process)
    assert (plain.info().state, queued.info().state) == ("running", "pending")
    gate.open()
    assert (plain.wait().exit_code, redirected.wait().exit_code) == (41, 42)
    assert plain.logs() == redirected.logs() == "before\nafter\n"
    assert (cluster.work / "job.out").read_text() == "before\nafter\n"
    assert (queued.wait().state, queued.logs()) == ("succeeded", "queued\n")
    assert (len(gate.arrivals), len(endless.arrivals)) == (2, 1)
    assert "cannot read" not in node.agent.log


def test_job_that_the_release_relayed_outlives_the_upgrade(slurm, sandbox, released, gate):
    cluster, node = start_cluster(sandbox, released, released)
    relay = slurm.relay(cluster).name
    job = cluster.submit(f"echo before; {gate.wait}; echo after; exit 5", on=relay)
    gate.reached()
    until(job, state="running")

    upgrade(cluster, node)

    gate.open()
    assert (job.wait().exit_code, job.logs(), len(gate.arrivals)) == (5, "before\nafter\n", 1)
    assert len(slurm.jobs()) == 1


def test_snapshot_job_of_the_release_can_be_changed_and_retried(cluster, node, released):
    folder = project(cluster.work / "project", {"job.sh": "echo frozen $NOTE; exit 3"})
    shell = Shell(cluster.sandbox, cluster.home, executable=released)
    job = cluster.client.job(shell.submit("--hold", "--snapshot", "sh", "job.sh", cwd=folder))
    (folder / "job.sh").write_text("echo edited")

    for options in ({}, {"snapshot": True}, {"unset": "snapshot"}):
        with pytest.raises(Refused, match="has a snapshot of taskq 0"):
            cluster.client.resubmit(job, **options)
    first, log = cluster.submit("true"), folder / "job.log"
    changes = {"on": node.name, "after": first, "env": {"NOTE": "changed"}, "output": log}
    cluster.client.update(job, unset="hold", **changes)
    assert (job.wait().exit_code, log.read_text()) == (3, "frozen changed\n")
    cluster.client.retry(job, env={"NOTE": "again"})
    assert (job.wait().exit_code, job.logs()) == (3, "frozen again\n")


def test_job_goes_only_where_all_that_it_asks_is_known(slurm, sandbox, released):
    cluster, old = start_cluster(sandbox, TASKQ, released)
    for on, who in ((None, "the agent of node1"), (slurm.relay(cluster).name, "the relay hpc")):
        with pytest.raises(Refused, match=f"{who} .* standard input") as refusal:
            cluster.submit("cat", stdin="given", on=on)
        assert refusal.value.hint == "upgrade node1"

    waiting = cluster.submit("cat", stdin="given", gpus=1, wait_for_node=True)
    cluster.add_node("new")
    assert cluster.submit("cat", stdin="given").wait().node == "new"
    assert "node1 is an older taskq" in waiting.info().message
    upgrade(cluster, old)
    assert (waiting.wait().node, waiting.logs()) == ("node1", "given")


def test_older_broker_is_sent_nothing_that_it_would_misread(sandbox, released):
    cluster, _ = start_cluster(sandbox, released, TASKQ)
    with pytest.raises(Refused, match="the broker is an older taskq, and would ignore --name"):
        cluster.client.jobs(name="train*")
    with pytest.raises(Refused, match="the broker is an older taskq, and would ignore standard"):
        cluster.submit("cat", stdin="given")
    with pytest.raises(Refused, match="would ignore this --sweep"):
        cluster.submit(["echo", "{lr}", "out=${lr}"], sweep="lr=1,2")
    with pytest.raises(Refused, match="would ignore --begin"):
        cluster.submit("true", begin="1h")
    assert cluster.client.jobs() == []

    job, client = cluster.submit("true", hold=True), cluster.client
    for change in (
        lambda: client.update(job, cpus=2, time="1h"),
        lambda: client.retry(job, env={"A": "1"}),
        lambda: client.retry(job, downstream=True),
        lambda: client.resubmit(job),
    ):
        with pytest.raises(Refused, match="the broker is an older taskq"):
            change()
    assert client.update(job, time="1h").count == 1


def test_first_submit_after_an_upgrade_restarts_the_personal_server(sandbox, released, gate):
    server = PersonalServer(sandbox, executable=released)
    earlier = server.shell.submit("-c", gate.command)
    gate.reached()
    server.shell.executable = TASKQ
    result = server.taskq("run", "cat", input="given")
    assert (result.stdout, "which had an older taskq" in result.stderr) == ("given", True)
    gate.open(exit_code=5)
    assert server.client.job(earlier).wait().exit_code == 5


def test_agent_whose_code_is_upgraded_under_it_goes_on_starting_jobs(sandbox, released):
    installed = sandbox.root / "installed"
    shutil.copytree(released.parent, installed, symlinks=True)
    command = installed / released.name
    command.write_text(released.read_text().replace(str(released.parent), str(installed)))
    cluster, _ = start_cluster(sandbox, released, command)
    for package in (taskq_agent, taskq_protocol):
        (folder,) = installed.glob(f"*/{package.__name__}")
        shutil.rmtree(folder)
        shutil.copytree(Path(package.__file__).parent, folder)
    result = cluster.taskq("run", "--gpus", 1, "-c", "umask", umask=0o027)
    assert result.stdout == "0027\n"


def test_released_agent_refuses_a_newer_spool_and_leaves_its_jobs_alone(sandbox, released, gate):
    cluster, node = start_cluster(sandbox, TASKQ, TASKQ)
    job = cluster.submit(gate.command, retries=1)
    until(job, state="running")
    node.agent.stop()
    node.shell.executable = released
    assert "written by a newer taskq" in node.shell.taskq("agent", check=False).stderr
    node.shell.executable = TASKQ
    node.agent.start()
    gate.open()
    assert (job.wait().state, len(gate.arrivals)) == ("succeeded", 1)
