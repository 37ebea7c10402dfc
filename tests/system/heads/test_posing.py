"""Who counts as a head, and what the others get by saying that they are one."""

import pytest
from msgspec.structs import replace

from taskq import Refused
from taskq_protocol.errors import NotDelivered
from taskq_protocol.host.home import Home
from taskq_protocol.messages.administration import JoinAsHead, ListMembers
from taskq_protocol.messages.requests import Ping
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Forwarded, Reply, Returned
from taskq_protocol.wire.joining import join
from taskq_protocol.wire.keys import KeyPair, load_credentials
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
        wire.send(Forwarded(b"1", "root", call, head=second.address, is_root=True))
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
