"""Who counts as a head, and what the others get by saying that they are one."""

import pwd

import pytest
from msgspec.structs import replace

from taskq import Refused
from taskq_broker.model.heads import HeadRecord
from taskq_protocol.errors import NotDelivered
from taskq_protocol.host.home import Home
from taskq_protocol.messages.administration import Drain, JoinAsHead, ListMembers
from taskq_protocol.messages.requests import Ping
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Forwarded, Reply, Returned
from taskq_protocol.wire.joining import join
from taskq_protocol.wire.keys import KeyPair, load_credentials
from tests.harness import eventually
from tests.harness.heads import Heads
from tests.harness.shell import Shell
from tests.harness.wire import Wire, new_call, submission


def test_only_a_head_speaks_as_one(database, sandbox, alice):
    heads = Heads(sandbox, database)
    first, second = heads.add(), heads.add()
    heads.add_agent(second)
    joined = join(first.client.admin.invite(), "node", sandbox.root / "key.json", "gpu1")
    node, key = Wire(sandbox, joined), KeyPair.generate().public

    def ask(wire, request):
        call = codec.encode(new_call(request))
        wire.send(Forwarded(b"1", "root", call, is_root=True))
        reply = codec.Decoder(Reply).decode(wire.receive(lambda it: type(it) is Returned).reply)
        return reply.refusal.message if reply.refusal else reply.result

    assert not ask(node, Ping())["admin"]
    assert "only an administrator" in ask(node, JoinAsHead(key, "gpu9", "state"))
    assert "needs no invitation" in ask(Wire(sandbox, first.home / "broker.sock"), Ping())
    refused = Shell(sandbox, second.home, account=alice).taskq("members", check=False)
    assert "only an administrator" in refused.stderr
    assert second.client.admin.members()

    for taken in ("gpu1", "head2"):
        with pytest.raises(Refused, match="already a node"):
            Wire(sandbox, first.home / "broker.sock").call(JoinAsHead(key, taken, "state"))
        assert "another machine" in Wire(sandbox, first.home / "broker.sock").hello(taken).why

    agents = load_credentials(Home.at(second.home).head_key)
    at_the_standby = Wire(sandbox, replace(agents, address=second.address))
    at_the_standby.send(new_call(ListMembers()))
    assert isinstance(at_the_standby.receive().refusal.error(), NotDelivered)
    assert "stands by" in ask(at_the_standby, ListMembers())

    # An account that is the system's on one head is guarded there, whichever head leads.
    named = JoinAsHead(agents.keys.public, "head2", "state", system_accounts=("only-there",))
    Wire(sandbox, second.home / "broker.sock").call(named)
    with pytest.raises(Refused, match="only-there"):
        node.call(submission("true", on=("head2",)), vouching_for="only-there")


def test_no_key_outlasts_its_head(database, sandbox, postgresql):
    heads = Heads(sandbox, database)
    first, second = heads.add(), heads.add()
    agent = heads.add_agent(second)
    agent.agent.stop()
    old_disk = replace(load_credentials(Home.at(second.home).head_key), address=first.address)
    wire = Wire(sandbox, old_disk)

    def administers():
        wire.send(Forwarded(b"1", "root", codec.encode(new_call(Ping())), is_root=True))
        return codec.Decoder(Reply).decode(wire.receive().reply).result["admin"]

    def standbys_key():
        rows = postgresql.sql("SELECT record FROM taskq.heads", database)
        records = [codec.unpack(record, HeadRecord) for (record,) in rows]
        return next(it.standby_key for it in records if it.address == second.address)

    earlier = standbys_key()
    second.broker.stop()
    second.start()
    assert second.client.ping().admin
    assert standbys_key() != earlier  # so it follows from nothing that is stored

    second.broker.stop()
    eventually(lambda: heads.roles()[second.address] == "down")
    assert administers()
    first.client.admin.revoke(f"head:{second.address}")
    assert not administers()

    successor = heads.add(start=False)
    successor.address = second.address
    successor.configure()
    successor.start()
    assert successor.client.ping().admin
    assert not administers()


def test_only_root_on_a_head_names_who_ran_sudo(database, sandbox, alice, monkeypatch):
    heads = Heads(sandbox, database)
    first, second = heads.add(admins=[alice.name]), heads.add()
    heads.add_agent(second)
    node = heads.join_node("gpu1")
    monkeypatch.setenv("SUDO_UID", str(pwd.getpwnam(alice.name).pw_uid))
    second.shell.taskq("drain", "gpu1")
    second.broker.stop()
    second.shell.taskq("drain", "gpu1")  # through its agent

    claim = codec.encode(Call("claim", Drain(node="gpu1", drained=True), sudoer="bob"))
    agents = replace(load_credentials(Home.at(second.home).head_key), address=first.address)
    (wire := Wire(sandbox, agents)).send(Forwarded(b"1", alice.name, claim))
    wire.receive()
    named = [it.details["by"] for it in first.client.events() if it.type == "drained"]
    assert named == [f"{alice.name} (sudo)", f"{alice.name} (sudo)", alice.name]

    for shell, is_believed in ((node.shell, False), (second.shell, True)):
        shell.taskq("cancel", job := shell.submit("--hold", "true"))
        assert ("(sudo)" in repr(first.client.job(job).info())) == is_believed
