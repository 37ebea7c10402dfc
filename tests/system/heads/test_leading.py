"""Standing by, taking over and stepping down, on real brokers and a real database."""

import signal
import time

import pytest

from taskq import Refused
from taskq_protocol.messages.whereabouts import ShowHeads
from tests.harness import eventually, processes, until
from tests.harness.clocks import YEAR, WallClock
from tests.harness.heads import Heads
from tests.harness.machines import Machine
from tests.harness.postgresql import own_server
from tests.harness.systemd_socket import SystemdSocket
from tests.harness.wire import Wire, new_call, submission


@pytest.fixture
def heads(sandbox, database):
    return Heads(sandbox, database)


def findings(head, status):
    found = head.client.doctor()
    return "\n".join(it.message for it in found if (it.check, it.status) == ("heads", status))


def test_administrator_sees_the_heads_and_retires_one(heads):
    first = heads.add()
    heads.join_node("gpu1")
    assert "no standby" in findings(first, "warning")
    assert "no replica" in findings(first, "warning")

    second = heads.add(max_time="1h", admins=["alice"])
    lines = [line.split()[1:3] for line in second.shell.taskq("nodes").stdout.splitlines()]
    assert lines[1:3] == [["leader", first.address], ["standby", second.address]]
    assert [it["term"] for it in second.shell.json("nodes", "--heads")] == [1, None]
    assert "other settings: broker.admins, broker.max_time" in findings(first, "warning")
    (second.home / "config.toml").write_text("[broker")
    eventually(lambda: "settings cannot be read" in findings(first, "fault"))
    second.configure(max_time="2h")
    first.configure(max_time="120m")
    first.client.admin.reload()
    eventually(lambda: "settings" not in findings(first, "warning") + findings(first, "fault"))
    for name in (first.address, second.address):
        with pytest.raises(Refused, match="is running"):
            first.client.admin.revoke(f"head:{name}")
    with pytest.raises(Refused, match="no head named"):
        first.client.admin.revoke("head:another")

    second.configure(max_time="3h")
    assert first.broker.stop() == 0
    second.until("leader")
    assert second.client.quota().max_time_seconds == 3 * 3600
    assert f"({first.address}) is stopped" in findings(second, "fault")
    second.shell.taskq("revoke", f"head:{first.address}")
    assert heads.roles() == {second.address: "leader"}
    told = [
        (it.type, it.details["address"]) for it in second.client.events() if "head" in it.details
    ]
    assert told == [
        ("leader", first.address),
        ("head_up", second.address),
        ("leader", second.address),
        ("head_forgotten", first.address),
    ]


def test_leader_starts_afresh_when_its_session_ends_and_waits_for_a_database(sandbox):
    server, systemd = own_server(sandbox), SystemdSocket(sandbox)
    heads = Heads(sandbox, server.new_database())
    head = heads.add(start=False)
    head.shell.env |= systemd.env
    server.stop()
    head.start(wait=False)
    systemd.until_told("STATUS=waiting for the database", "READY=1", "WATCHDOG=1")
    server.start()
    systemd.until_told("STATUS=leading, in term 1")
    heads.join_node("gpu1")
    gate = sandbox.gate()
    job = head.client.submit(gate.command)
    gate.reached()
    visit = head.shell.start("exec", job.id, "sh", "-c", "echo; exec sleep 600")
    assert visit.stdout.readline()
    children = head.broker.process.children()
    assert children

    head.configure(ledger=None)  # which takes a restart, and this is none
    server.stop("immediate")
    systemd.until_told("STATUS=waiting for the database", "WATCHDOG=1")
    head.broker.process.send_signal(signal.SIGHUP)
    visit.communicate()
    eventually(lambda: not head.broker.process.children())
    assert not any(map(processes.alive, children))
    server.start()
    systemd.until_told("STATUS=leading, in term 2")
    gate.open()
    assert (job.wait().state, len(gate.arrivals)) == ("succeeded", 1)


def test_nothing_is_acknowledged_without_the_replica(sandbox):
    server = own_server(sandbox)
    heads = Heads(sandbox, server.new_database())
    head = heads.add()
    heads.join_node("gpu1")
    replica = server.add_replica(sandbox, synchronous=False)
    assert "replication is asynchronous" in findings(head, "fault")
    server.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
    server.sql("SELECT pg_reload_conf()")
    eventually(lambda: "replication is synchronous" in findings(head, "ok"))
    assert findings(head, "fault") == ""

    replica.stop()
    call, wire = new_call(submission("true")), Wire(sandbox, head.home / "broker.sock")
    wire.send(call)
    head.until_it_says("stepping down: the database has not answered")
    head.until_it_says("until its synchronous replica is back")
    while wire.socket.poll(0):
        assert wire.receive().refusal
    replica.start()
    head.until("leader")
    eventually(lambda: wire.send(call) or wire.receive().result)
    assert len(head.client.jobs(all=True)) == 1


def test_commit_whose_wait_for_the_replica_is_cancelled_is_not_acknowledged(sandbox):
    server = own_server(sandbox)
    head = Heads(sandbox, server.new_database()).add()
    server.sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    server.sql("SELECT pg_reload_conf()")
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    eventually(lambda: server.sql(cancel))
    head.until_it_says("stepping down: a commit may not have reached the replica")


def test_leader_gives_up_on_a_frozen_server_and_follows_a_promotion(sandbox):
    server = own_server(sandbox)
    url = server.new_database()
    replica = server.add_replica(sandbox)
    heads = Heads(sandbox, f"{url},{replica.folder}")
    first, _ = heads.add(), heads.add()
    job = first.client.submit("true", hold=True, wait_for_node=True)
    for process in server.processes():
        process.suspend()
    replica.sql("SELECT pg_promote()")
    first.until_it_says("stepping down: the database has not answered")
    assert heads.leader().client.job(job.id).info().reason == "held"


def test_older_code_does_not_lead_a_newer_ledger(heads, postgresql):
    first, second = heads.add(), heads.add()
    postgresql.sql("UPDATE taskq.taskq_version SET version = version + 1", heads.url)
    eventually(lambda: "older than the ledger" in findings(first, "fault"))
    first.broker.kill()
    second.until_it_says("of no use as a standby")
    first.start(wait=False)
    eventually(lambda: not first.broker.running)
    assert "written by a newer taskq" in first.broker.log
    assert "taking over" not in second.broker.log
    postgresql.sql("UPDATE taskq.taskq_version SET version = version - 1", heads.url)
    second.until("leader")


def test_head_whose_clock_is_years_ahead_ages_nothing(sandbox, heads):
    first, second, clock = heads.add(), heads.add(start=False), WallClock(sandbox)
    heads.join_node("gpu1")
    ended = first.client.submit("true").wait()
    later = first.client.submit("true", begin="1h")
    first.client.admin.invite("carol", expires="1h")
    second.machine = second.shell.machine = machine = Machine(sandbox)
    machine.pretend_to_have_rebooted()
    (uptime := sandbox.root / "uptime").write_text(f"{5 * YEAR} 0\n")
    machine.run("mount", "--bind", uptime, "/proc/uptime")
    clock.set(2 * YEAR)
    second.shell.env |= clock.env
    second.start()
    heads.until_known(second)
    first.broker.kill()
    second.until("leader")
    second.until_it_says("the clock jumped")
    began = Wire(sandbox, second.home / "broker.sock").call(ShowHeads())["began"]
    assert abs(began - time.time()) < YEAR  # or after a restore, nodes would shun every lower term
    assert second.client.submit("true").wait().state == "succeeded"
    assert second.client.job(ended.id).info().state == "succeeded"
    assert second.client.admin.prune("10min") == 0
    until(second.client.job(later.id), state="pending")
    assert [it.name for it in second.client.admin.members() if it.uses_left] == ["carol"]


@pytest.mark.on_sqlite
def test_broker_on_sqlite_has_no_heads_and_does_not_load_psycopg(cluster, node):
    assert cluster.client.heads() == []
    assert "HEAD" not in cluster.taskq("nodes").stdout
    assert "heads" not in {finding.check for finding in cluster.client.doctor()}
    assert not [it.path for it in cluster.broker.process.memory_maps() if "psycopg" in it.path]
