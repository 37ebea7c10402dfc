"""Nodes, relays, logins and the heads' own users go on through a change of leader."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskq import Executor, Refused
from taskq_protocol.errors import StreamBroken
from taskq_protocol.host.home import Home
from taskq_protocol.wire.joining import join
from taskq_protocol.wire.keys import load_credentials
from tests.harness import eventually, until
from tests.harness.heads import Heads
from tests.harness.shell import Shell
from tests.system.uploads.projects import project


@pytest.fixture
def heads(database, sandbox):
    heads = Heads(sandbox, database)
    heads.add()
    return heads


def told_of(laptop):
    return set(load_credentials(Home.at(laptop).login_key).heads.addresses)


def test_those_who_joined_earlier_follow_a_killed_leader(heads, sandbox, gate):
    node, laptop, absent = heads.join_node("gpu1"), heads.log_in("root"), heads.log_in("away")
    long_lived = heads.client_at(laptop)
    first, second = heads[0], heads.add()
    token = first.client.admin.invite("late")
    events = Shell(sandbox, laptop).start("events", "-f", "--json")
    eventually(lambda: told_of(laptop) == {first.address, second.address})

    on_the_node, tree = heads.client_at(node.home), project(sandbox.folder("tree"), {"a": "sent"})
    job = on_the_node.submit(f"echo before; {gate.wait}; echo after")
    uploaded = on_the_node.submit("cat a; cp a b", upload=True, cwd=tree, hold=True)
    running = node.shell.start("run", "-c", f"{gate.wait}; echo ran")
    srun = Shell(sandbox, laptop).start("--slurm", "srun", "sh", "-c", f"{gate.wait}; echo step")
    gate.reached(3)
    following = node.shell.start("logs", "-f", job.id)
    assert following.stdout.readline() == b"before\n"
    first.broker.kill()

    for client in (long_lived, on_the_node, second.client):  # calls, and streams
        latest = client.submit("cat a", upload=True, cwd=tree)
        assert latest.wait().state == "succeeded"
        assert client.job(job.id).exec(["echo", "in"], capture_output=True).stdout == b"in\n"
    on_the_node.release([uploaded])
    assert (uploaded.wait().state, uploaded.logs()) == ("succeeded", "sent")
    second.shell.taskq("fetch", uploaded.id, "b", "--to", fetched := sandbox.folder("fetched"))
    assert (fetched / "b").read_text() == "sent"
    assert join(token, "user", sandbox.root / "late.json").name == "late"
    gate.open()
    assert (following.communicate()[0], following.returncode) == (b"after\n", 0)
    assert (running.communicate()[0], running.returncode) == (b"ran\n", 0)
    assert (srun.communicate()[0], srun.returncode) == (b"step\n", 0)
    assert any(json.loads(line)["job"] == latest.id for line in events.stdout)
    events.terminate()
    events.communicate()

    first.start()  # as a standby, which is all that this login knows of
    client = heads.client_at(absent)
    assert client.ping().user == "away"
    assert told_of(absent) == {first.address, second.address}
    first.client.admin.revoke("user:away")
    for each in (client, heads.client_at(absent)):  # on an open connection, and on a new one
        with pytest.raises(Refused, match="revoked"):
            each.ping()


def test_calls_sent_to_a_frozen_leader_have_one_effect(heads, gate):
    first, second = heads[0], heads.add()
    for head in heads:
        heads.add_agent(head)
    job = first.client.submit(gate.command, on=first.name)
    gate.reached()
    homes = [first.home, second.home, heads.join_node("gpu1").home, heads.log_in("root")]
    notes = {home: [] for home in homes}
    clients = [heads.client_at(home, notify=notes[home].append) for home in homes]
    for client in clients:
        client.submit("true", name="early")

    with ThreadPoolExecutor(len(homes) + 1) as pool:
        inside = pool.submit(heads.client_at(homes[-1]).job(job.id).exec, ["sh", "-c", gate.wait])
        gate.reached(2)
        with first.frozen():
            made = list(pool.map(lambda it: it.submit("true", name="late"), clients))
            assert {each.wait().state for each in made} == {"succeeded"}
            assert all("waiting for the broker" in " ".join(each) for each in notes.values())
            with pytest.raises(StreamBroken):
                inside.result(30)
            for head in heads:
                assert head.client.ping().admin
                assert [it.name for it in head.client.nodes() if it.here] == [head.name]
            pair = first.client.submit("echo $MASTER_ADDR", nodes=2, on=[first.name, second.name])
            assert pair.wait().state == "succeeded"
            assert pair.logs(rank=1).strip() in first.address
            gate.open()
            assert job.wait().state == "succeeded"

    first.until("standby")
    assert sorted(it.id for it in first.client.jobs(name="late")) == sorted(it.id for it in made)
    assert len(job.info().attempts) == 1


def test_agent_of_a_head_outlasts_its_broker_with_its_jobs_and_relays(heads, volcengine, gate):
    first, second = heads[0], heads.add()
    own = heads.add_agent(first)
    volcengine.relay(heads, "cloud")
    job, relayed = first.client.submit(gate.command), first.client.submit(gate.command, on="cloud")
    gate.reached(2)
    with pytest.raises(Refused, match="stop its agent first"):
        second.client.admin.revoke(f"node:{own.name}")
    own.agent.kill()
    first.broker.kill()
    own.agent.start()
    assert first.shell.taskq("exec", job.id, "--", "echo", "in").stdout == "in\n"
    assert first.shell.taskq("invite", "node").stdout.startswith("taskq1")
    with Executor(client=first.client) as executor:
        assert len(executor.submit(os.urandom, 1 << 20).result()) == 1 << 20
    gate.open()
    assert (job.wait().state, relayed.wait().state) == ("succeeded", "succeeded")

    second.client.admin.revoke(f"head:{first.address}")  # its key is now an ordinary node's
    eventually(lambda: not first.client.ping().admin)
    own.agent.stop()
    until(own, state="unreachable")
    second.client.admin.revoke(f"node:{own.name}")
    first.start()
    own.agent.start()  # and gets another key, through the standby
    assert first.client.submit("true").wait().state == "succeeded"
    assert "cannot read" not in own.agent.log


def test_standby_says_that_the_leader_has_no_port(database, sandbox):
    heads = Heads(sandbox, database)
    for head in (heads.add(start=False, listen=None), heads.add(start=False)):
        head.start()
    with pytest.raises(Refused, match="has no TCP port"):
        heads[1].client.ping()
