"""A client that asks and never reads holds no one up, and costs bounded memory."""

import pytest

from taskq_protocol import limits
from taskq_protocol.messages.requests import ListJobs, Ping, Wait
from tests.harness.wire import Wire, new_call
from tests.system.cluster.floods import MIB, peak_memory


@pytest.mark.parametrize("door", ["broker's socket", "agent's socket", "user's key"])
@pytest.mark.usefixtures("fresh_starts")
def test_unread_answers_are_dropped(lab, door):
    node = lab.join_node("gpu1")
    doors = {
        "broker's socket": lab.home / "broker.sock",
        "agent's socket": node.home / "agent.sock",
        "user's key": lab.log_in("carol")[1],
    }
    neighbour = lab.client_at(node.home)
    large = lab.submit(["true", "x" * MIB], hold=True)
    deaf = Wire(lab.sandbox, doors[door], unread=1)
    assert deaf.call(ListJobs())["jobs"]
    before = {daemon: peak_memory(daemon) for daemon in (lab.broker, node.agent)}

    for _ in range(120):  # nearly 1 GiB of answers
        for _ in range(limits.QUERIES_AT_ONCE):
            deaf.send(new_call(ListJobs()))
        assert neighbour.ping().nodes_up == 1

    lab.client.cancel(large)
    assert neighbour.submit("true").wait().state == "succeeded"
    growth = [(peak_memory(daemon) - peak) // MIB for daemon, peak in before.items()]
    print(f"the broker grew by {growth[0]} MiB, and the agent by {growth[1]} MiB")
    assert max(growth) < 256
    assert "lost the broker" not in node.agent.log


def test_round_answers_only_a_few_questions_from_one_connection(cluster):
    greedy = Wire(cluster.sandbox, cluster.home / "broker.sock")
    cluster.submit("true", array="1-500", wait_for_node=True)
    greedy.call(Ping())
    cluster.broker.process.suspend()
    for _ in range(30):
        greedy.send(new_call(ListJobs()))
    cluster.broker.process.resume()
    refusals = [reply.refusal for reply in (greedy.receive() for _ in range(30)) if reply.refusal]
    assert {refusal.kind for refusal in refusals} == {"NotReady"}


def test_waits_of_one_connection_do_not_pile_up(cluster):
    wire = Wire(cluster.sandbox, cluster.home / "broker.sock")
    job = cluster.submit("true", wait_for_node=True)
    calls = [new_call(Wait(ids=[job.id], seconds=60)) for _ in range(3)]
    for call in calls:
        wire.send(call)
    wire.call(Ping())
    job.cancel()
    assert wire.receive().id == calls[-1].id
