"""Killing a daemon loses no job, runs none twice, and changes no exit code."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from taskq_protocol.errors import BrokerUnavailable
from taskq_protocol.messages.requests import Submit
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.wire import codec, sockets
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.frames import Call, Reply
from tests.harness import eventually, processes, until


@pytest.fixture
def node(cluster):
    return cluster.add_node(gpus=2, cpus=4)


@pytest.fixture(params=["broker", "agent", "both"])
def victims(request, cluster, node):
    daemons = {"broker": [cluster.broker], "agent": [node.agent]}
    return daemons.get(request.param, [cluster.broker, node.agent])


def kill(daemons):
    for daemon in daemons:
        daemon.kill()


def start(daemons):
    for daemon in daemons:
        daemon.start()


def test_jobs_outlive_a_crash(cluster, victims, sandbox):
    during, after = sandbox.gate(), sandbox.gate()
    ends_during = cluster.submit(f"echo before; {during.wait}; echo unwatched; exit 41", gpus=1)
    ends_after = cluster.submit(after.command, gpus=1)
    queued = cluster.submit("echo ran >>queued", gpus=2)
    process = during.reached()
    after.reached()

    kill(victims)
    during.open()
    eventually(lambda: not processes.alive(process))
    start(victims)

    assert ends_during.wait().exit_code == 41
    assert ends_during.logs() == "before\nunwatched\n"
    until(ends_after, state="running")
    assert queued.info().state == "pending"
    after.open(exit_code=42)
    assert (ends_after.wait().exit_code, queued.wait().exit_code) == (42, 0)
    assert len(during.arrivals) == len(after.arrivals) == 1
    assert (cluster.work / "queued").read_text() == "ran\n"


def test_crashes_amid_a_stream_of_submits(cluster, victims):
    acknowledged, numbers, enough = {}, count(), threading.Event()
    (cluster.work / "ran").touch()

    def ran():
        return [int(number) for number in (cluster.work / "ran").read_text().split()]

    def keep_submitting():
        while not enough.wait(0.02):
            number = next(numbers)
            with suppress(BrokerUnavailable):
                command = f"echo {number} >>ran; exit {number % 100}"
                acknowledged[number] = cluster.submit(command, gpus=int(number % 4 == 0))

    def await_more():
        submitted, started = len(acknowledged), len(ran())
        eventually(lambda: len(acknowledged) >= submitted + 10 and len(ran()) >= started + 10)

    with ThreadPoolExecutor() as pool:
        submitters = [pool.submit(keep_submitting) for _ in range(2)]
        try:
            for _ in range(3):
                await_more()
                kill(victims)
                start(victims)
            await_more()
        finally:
            enough.set()
    for submitter in submitters:
        submitter.result()

    exit_codes = {number: job.wait().exit_code for number, job in acknowledged.items()}
    assert exit_codes == {number: number % 100 for number in acknowledged}
    cluster.client.wait([job.id for job in cluster.client.jobs(all=True)])
    assert len(ran()) == len(set(ran()))
    assert acknowledged.keys() <= set(ran())


def test_submit_repeated_after_a_lost_reply_queues_one_job(cluster, node):
    spec = JobSpec(command=("/bin/sh", "-c", "echo ran >>ran"), name="once", cwd=str(cluster.work))
    call = codec.encode(Call("the-same-call", Submit(spec=spec, environment={})))
    address = sockets.ipc_address(cluster.home / "broker.sock")
    with Dealer(address) as dealer:
        dealer.socket.send(call)
        [stored] = eventually(cluster.client.jobs)
    cluster.broker.kill()
    cluster.broker.start()
    with Dealer(address) as dealer:
        dealer.socket.send(call)
        reply = codec.Decoder(Reply).decode(dealer.socket.recv())
    assert reply.result["id"] == stored.id
    assert cluster.client.job(stored.id).wait().state == "succeeded"
    assert len(cluster.client.jobs(all=True)) == 1
    assert (cluster.work / "ran").read_text() == "ran\n"


def test_job_dispatched_to_an_agent_that_dies_unread_runs_once(cluster, node):
    node.agent.process.suspend()
    job = cluster.submit("echo ran >>ran", gpus=1)
    until(job, state="pending", reason="starting")
    node.agent.kill()
    node.agent.start()
    info = job.wait()
    assert (info.state, info.attempt) == ("succeeded", 1)
    assert (cluster.work / "ran").read_text() == "ran\n"


def test_cancel_reaches_an_agent_when_it_returns(cluster, node, gate):
    job = cluster.submit(gate.command)
    process = gate.reached()
    until(job, state="running")
    node.agent.kill()
    job.cancel()
    cluster.broker.kill()
    cluster.broker.start()
    node.agent.start()
    assert job.wait().state == "cancelled"
    assert not processes.alive(process)


def test_stopped_agents_node_gets_no_work_and_its_jobs_run_on(cluster, node, gate):
    running = cluster.submit(gate.command)
    until(running, state="running")
    assert node.agent.stop() == 0
    until(node, state="unreachable")
    queued = cluster.submit("true")
    assert "unreachable" in queued.info().message
    assert running.info().state == "running"
    gate.open()
    node.agent.start()
    assert running.wait().state == queued.wait().state == "succeeded"


@pytest.mark.parametrize("agent_down", [False, True], ids=["agent up", "agent down"])
def test_killed_keeper_costs_only_its_own_job(cluster, node, sandbox, agent_down):
    orphans_gate, neighbours_gate = sandbox.gate(), sandbox.gate()
    orphan = cluster.submit(orphans_gate.command, gpus=1)
    neighbour = cluster.submit(neighbours_gate.command, gpus=1)
    process = orphans_gate.reached()
    [gpu] = until(orphan, state="running").gpu_indices
    until(neighbour, state="running")
    keeper = process.parent()
    assert keeper.name() == "taskq-keeper"

    down = [node.agent] if agent_down else []
    kill(down)
    processes.end(keeper)
    start(down)

    neighbours_gate.open(exit_code=5)
    assert neighbour.wait().exit_code == 5
    assert cluster.submit("true", gpus=1).wait().gpu_indices == [1 - gpu]
    needs_both = cluster.submit("true", gpus=2)
    assert processes.alive(process)
    assert (orphan.info().state, node.info().gpus[gpu].jobs) == ("running", [orphan.id])
    assert needs_both.info().reason == "resources"

    orphans_gate.open()
    info = orphan.wait()
    assert (info.state, info.reason, info.exit_code) == ("failed", "lost", None)
    assert needs_both.wait().state == "succeeded"
    assert len(orphans_gate.arrivals) == 1


def test_job_is_lost_and_not_restarted_when_its_node_is_wiped(cluster, node, gate):
    job = cluster.submit(gate.command)
    process = gate.reached()
    until(job, state="running")
    node.agent.stop()
    processes.end(process.parent(), process)
    (node.home / "agent").rename(node.home / "discarded")
    until(node, state="unreachable")
    node.agent.start()
    assert job.wait().reason == "lost"
    assert len(gate.arrivals) == 1


def test_history_and_ids_survive_a_crash(cluster, node):
    first = cluster.submit("exit 3")
    first.wait()
    before = first.info()
    cluster.broker.kill()
    cluster.broker.start()
    assert first.info() == before
    assert int(cluster.submit("true").id) > int(first.id)
