"""Invitations, logins and revocation, and what each kind of key is good for."""

import pytest
import zmq
from msgspec.structs import replace

from taskq_protocol.errors import KeyRefused, Refused
from taskq_protocol.messages.administration import (
    Backup,
    Drain,
    Invite,
    Join,
    ListMembers,
    Prune,
    Revoke,
)
from taskq_protocol.messages.attempts import Allocation, Ended, HandedBack, Held, Outcome
from taskq_protocol.messages.relays import AddRelay, RelaySpec, RemoveRelay
from taskq_protocol.messages.requests import ListJobs, Ping, Watch
from taskq_protocol.wire import joining
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.keys import KeyPair, decode_token, load_credentials
from taskq_protocol.wire.sessions import NewsBatch, SessionOver, Unwelcome
from tests.harness import eventually, until
from tests.harness.accounts import ME
from tests.harness.shell import Shell
from tests.harness.wire import Wire, new_call, submission
from tests.system.cluster.refusals import refused

ADMINISTERING = [
    Invite(seconds=60),
    Revoke("gpu1"),
    Drain(node="gpu1", drained=True),
    ListMembers(),
    Backup("1"),
    Prune(0, everyone=True),
    AddRelay(RelaySpec(name="site", kind="slurm", shared=True)),
    RemoveRelay("site", shared=True),
]


def elsewhere(lab, name="elsewhere"):
    return Shell(lab.sandbox, lab.sandbox.folder(name))


def assert_shut_out(lab, credentials):
    wire = Wire(lab.sandbox, credentials)
    eventually(wire.dealer.key_was_refused)


@pytest.mark.on_sqlite  # or the head's agent is a member too
def test_user_logs_in_runs_a_job_and_is_revoked(lab):
    lab.add_node()
    token, laptop = lab.taskq("invite", "user", ME).stdout, elsewhere(lab)
    as_mailed = f' "{token[:50]}\r\n{token[50:].strip()}"\r\n'
    assert laptop.taskq("login", "-", input=as_mailed).stdout.endswith(f" as {ME}\n")
    assert (laptop.home / "login.json").stat().st_mode & 0o777 == 0o600
    assert laptop.taskq("run", "echo", "from afar").stdout == "from afar\n"
    assert [(it["kind"], it["name"]) for it in lab.shell.json("members")] == [("user", ME)]

    connected = lab.client_at(laptop.home)
    assert not connected.ping().admin
    assert lab.taskq("revoke", ME).stdout == f"revoked user {ME}\n"
    with pytest.raises(KeyRefused):
        connected.jobs()
    assert "revoked" in refused(laptop, "list")
    assert laptop.taskq("logout").stdout == "logged out\n"
    for line in (f"invited user {ME} for 1d", f"user {ME} joined", f"revoked user {ME}"):
        assert lab.broker.log.count(line) == 1
    assert token.strip() not in lab.broker.log


def test_watch_is_its_users_alone_and_ends_with_their_key(lab):
    carol, dave = (Wire(lab.sandbox, lab.log_in(name)[1]) for name in ("carol", "dave"))
    job = lab.submit("true", wait_for_node=True)
    assert carol.call(Watch(token="token", ids=[job.id], seconds=0))["left"] == 1
    assert dave.call(Watch(token="token", page=1, seconds=0))["forgotten"]
    assert dave.call(Watch(token="of nothing", seconds=60))["left"] == 0

    carol.send(new_call(Watch(token="token", page=1, seconds=60)))
    carol.call(Ping())
    lab.client.admin.revoke("carol")
    job.cancel()
    job.wait()
    carol.send(last := new_call(Ping()))
    reply = carol.receive()
    assert (reply.id, reply.refusal.kind) == (last.id, "KeyRefused")


def test_peer_without_a_key_gets_nothing(lab):
    known = decode_token(lab.client.admin.invite())
    assert_shut_out(lab, replace(known, keys=KeyPair.generate()))
    assert "refused an unknown, expired or revoked key from 127." in lab.broker.log

    ends = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
    with Dealer(lab.address, events=ends) as unencrypted:
        assert eventually(unencrypted.events)[0] == zmq.EVENT_DISCONNECTED


def test_invitation_is_good_only_for_joining_and_only_so_often(lab):
    token = lab.client.admin.invite(uses=2)
    early = Wire(lab.sandbox, decode_token(token))
    for request in (Ping(), ListJobs(), submission("true"), *ADMINISTERING):
        with pytest.raises(Refused, match="not good for that"):
            early.call(request)
    assert isinstance(early.hello("gpu1"), Unwelcome)
    assert "invites a node" in elsewhere(lab, "laptop").taskq("login", token, check=False).stderr

    first = lab.join_node("gpu1", token=token)
    first.agent.stop()
    first.agent.start("--join", token)  # which uses nothing up
    assert "already a node" in refused(
        elsewhere(lab, "twin"), "agent", "--join", token, "--name", "gpu1"
    )
    lab.join_node("gpu2", token=token)

    assert "used up" in refused(elsewhere(lab), "agent", "--join", token, "--name", "gpu3")
    with pytest.raises(KeyRefused):
        early.call(Join(KeyPair.generate().public, "gpu3"))
    assert [member.name for member in lab.client.admin.members()] == ["gpu1", "gpu2"]


def test_expired_and_revoked_invitations_admit_no_one(lab):
    expired = lab.client.admin.invite("carol", expires="1s")
    eventually(lambda: not lab.client.admin.members())
    assert "expired" in refused(elsewhere(lab), "login", expired)

    revoked = lab.client.admin.invite("carol")
    assert lab.taskq("revoke", "--invitations").stdout == "revoked 1 invitation\n"
    assert_shut_out(lab, decode_token(revoked))


def test_invited_user_cannot_choose_their_name(lab):
    wire = Wire(lab.sandbox, decode_token(lab.client.admin.invite("carol")))
    assert wire.call(Join(KeyPair.generate().public, "root")) == {"name": "carol"}


def test_joining_survives_the_loss_of_its_answer(lab, monkeypatch):
    call = joining._call

    def repeating_joins(credentials, request, result):
        if isinstance(request, Join):
            call(credentials, request, result)
        return call(credentials, request, result)

    monkeypatch.setattr(joining, "_call", repeating_joins)
    assert Wire(lab.sandbox, lab.node_key("gpu1")).call(Ping())["user"] == "gpu1"


def test_no_key_administers_and_a_users_key_is_only_theirs(lab):
    node, user = Wire(lab.sandbox, lab.node_key("gpu1")), Wire(lab.sandbox, lab.log_in(ME)[1])
    for request in ADMINISTERING:
        with pytest.raises(Refused, match="not good for that"):
            node.call(request)
        for name in ("root", ME):
            with pytest.raises(Refused, match="only an administrator"):
                node.call(request, vouching_for=name)
        with pytest.raises(Refused, match="only an administrator"):
            user.call(request)
    with pytest.raises(Refused, match="takes an invitation"):
        node.call(Join(KeyPair.generate().public, "gpu2"), vouching_for="carol")
    with pytest.raises(Refused, match="not good for that"):
        user.call(Ping(), vouching_for="carol")
    assert isinstance(user.hello(ME), Unwelcome)


def test_node_cannot_report_on_anothers_job(lab, gate):
    honest = lab.join_node("gpu1")
    job = lab.submit(gate.command)
    until(job, state="running")
    [claim] = (honest.home / "agent" / "spool").glob("*.claim")
    ended = Ended(key=claim.stem, outcome=Outcome("exit", "forged", 1))

    rogue = Wire(lab.sandbox, lab.node_key("gpu2"))
    assert isinstance(rogue.hello("gpu1"), Unwelcome)
    session = rogue.open_session("gpu2", [Held(claim.stem, Allocation(), ended)])
    rogue.send(NewsBatch(session, 2, [ended, HandedBack(claim.stem, "forged")]))
    rogue.call(Ping())

    thief = Wire(lab.sandbox, lab.node_key("gpu3"))
    thief.send(NewsBatch(session, 3, []))
    assert thief.receive() == SessionOver(session)

    assert job.info().state == "running"
    gate.open()
    assert (job.wait().state, job.info().attempt) == ("succeeded", 1)


def test_revoked_node_is_shut_out_at_once_and_can_join_again(lab, sandbox):
    node = lab.join_node("gpu1")
    key, user = load_credentials(node.home / "agent" / "key.json"), lab.client_at(node.home)
    once, again = sandbox.gate(), sandbox.gate()
    lost = user.submit(once.command)
    moved = user.submit(again.command, retries=1)
    until(lost, state="running")
    until(moved, state="running")
    lab.join_node("gpu2")

    assert lab.client.admin.revoke("gpu1") == "revoked node gpu1; 2 attempts there are lost"
    with pytest.raises(KeyRefused):
        user.jobs()
    assert_shut_out(lab, key)
    assert [each.name for each in lab.client.nodes()] == ["gpu2"]
    info = lab.client.job(lost.id).info()
    assert (info.state, info.reason, info.message) == ("failed", "lost", "gpu1 was revoked")
    until(lab.client.job(moved.id), state="running", node="gpu2", attempt=2)
    eventually(lambda: "the broker refuses this node" in node.agent.log)

    once.open()
    again.open()
    lab.broker.restart()
    assert_shut_out(lab, key)
    node.agent.stop()
    node.agent.start("--join", lab.client.admin.invite())
    assert user.submit("true", on="gpu1").wait().state == "succeeded"
    assert lost.info().reason == "lost"


def test_broker_without_a_port_says_how_to_get_one(cluster):
    assert "--listen" in refused(cluster.shell, "invite", "node")
