"""Nodes, logins and the heads' own users go on through a change of leader."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskq import Client, Refused
from taskq_protocol.errors import StreamBroken
from taskq_protocol.host.home import Home
from taskq_protocol.wire.joining import join
from taskq_protocol.wire.keys import load_credentials
from tests.harness import eventually
from tests.system.moving.heads import word


def told_of(path):
    return set(load_credentials(path).heads.addresses)


def test_those_who_joined_earlier_follow_a_killed_leader(heads, gate):
    node = heads.join_node("gpu1")
    laptop, _ = heads.log_in("root")
    absent, _ = heads.log_in("root-on-holiday")
    second = heads.add_head()
    both = {heads.address, second.address}
    token = heads.client.admin.invite("late")
    login_key = laptop.route.home.login_key
    heads.first.shell.taskq("list", env={"TASKQ_HOME": str(login_key.parent)})
    assert told_of(login_key) == both
    eventually(lambda: told_of(Home.at(node.home).node_key) == both)

    on_the_node = heads.client_at(node.home)
    job = on_the_node.submit(f"echo before; {gate.wait}; echo after")
    gate.reached()
    following = heads.shell_on(node).start("logs", "-f", job.id)
    assert following.stdout.readline() == b"before\n"
    heads.broker.kill()

    for client in (laptop, on_the_node, second.client):  # calls, and streams
        assert client.submit("true").wait().state == "succeeded"
        assert client.job(job.id).exec(["echo", "in"], capture_output=True).stdout == b"in\n"
    assert join(token, "user", heads.sandbox.root / "late.json").name == "late"
    gate.open()
    assert (following.communicate()[0], following.returncode) == (b"after\n", 0)

    heads.broker.start()  # as a standby, which is all that this login knows of
    assert absent.ping().user == "root-on-holiday"
    assert told_of(absent.route.home.login_key) == both
    second.client.admin.revoke("user:root-on-holiday")
    with pytest.raises(Refused, match="revoked"):
        absent.ping()
    with pytest.raises(Refused, match="revoked"):
        absent.ping()


def test_calls_sent_to_a_frozen_leader_have_one_effect(heads, gate):
    second = heads.add_head()
    own, other = heads.first.add_agent("head1"), second.add_agent("head2")
    node = heads.join_node("gpu1")
    laptop, _ = heads.log_in("root")
    job = heads.submit(gate.command, on=own.name)
    gate.reached()
    notes = []
    homes = [heads.home, second.home, node.home, laptop.route.home.state]
    clients = [Client(home, notify=notes.append) for home in homes]
    for client in clients:
        heads.sandbox.cleanups.enter_context(client).submit("true", name="early")

    with ThreadPoolExecutor(len(homes) + 1) as pool:
        inside = pool.submit(laptop.job(job.id).exec, ["sh", "-c", gate.wait])
        gate.reached(2)
        with heads.first.frozen():
            made = list(pool.map(lambda it: it.submit("true", name="late"), clients))
            assert {each.wait().state for each in made} == {"succeeded"}
            assert [bool(re.search("waiting for the broker", it)) for it in notes] == [True] * 4
            with pytest.raises(StreamBroken):
                inside.result(30)
            for client, here in ((clients[0], own), (clients[1], other)):
                assert client.ping().admin
                assert [it.name for it in client.nodes() if it.here] == [here.name]
            assert clients[0].submit("true", on=own.name).wait().state == "succeeded"
            gate.open()
            assert clients[0].job(job.id).wait().state == "succeeded"

    assert word(heads.client).term == 2
    assert [it.id for it in second.client.jobs(name="late")] == sorted(
        (each.id for each in made), key=int
    )
    assert len(second.client.job(job.id).info().attempts) == 1


def test_agent_of_a_head_outlasts_its_broker_and_its_own_restart(heads, gate):
    second = heads.add_head()
    own = heads.first.add_agent("head1")
    job = heads.submit(gate.command)
    gate.reached()
    with pytest.raises(Refused, match="stop its agent first"):
        second.client.admin.revoke("head1")
    own.agent.kill()
    heads.broker.kill()
    own.agent.start()  # whose test of being up goes through that very agent
    assert heads.shell.taskq("exec", job.id, "--", "echo", "in").stdout == "in\n"
    assert heads.shell.taskq("invite", "node").stdout.startswith("taskq1")

    own.agent.stop()
    second.client.admin.revoke("head1")
    heads.broker.start()
    own.agent.start()  # and gets another key, through the standby
    assert heads.submit("true").wait().state == "succeeded"
    gate.open()
