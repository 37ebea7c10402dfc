"""Whatever one peer sends, on however many connections, memory is bounded and others are served."""

import resource
import subprocess
import sys

import pytest
import zmq

from taskq_protocol import limits
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.messages.requests import ListJobs, Ping, SetPriority, Wait
from taskq_protocol.messages.specs import ArraySpec
from taskq_protocol.wire import codec, zmtp
from taskq_protocol.wire.frames import Forwarded, Returned
from tests.harness import eventually
from tests.harness.machines import Machine
from tests.harness.waiting import PATIENCE
from tests.harness.wire import Wire, new_call, plain, submission
from tests.system.cluster.floods import MIB, connect, flooding, peak_memory, until_closed

UNIX_DOORS = ["broker's socket", "agent's socket"]


@pytest.fixture(autouse=True)
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def behind(door, lab, node):
    """Its address, and its daemon."""
    if door == "agent's socket":
        return node.home / "agent.sock", node.agent
    return (
        lab.log_in("carol")[1] if door == "user's key" else lab.home / "broker.sock"
    ), lab.broker


def with_files(sandbox, soft, hard):
    """A `taskq` command that starts under these limits."""
    command = sandbox.root / f"taskq-{soft}-{hard}"
    command.write_text(
        f"#!{sys.executable}\nimport resource, sys\nfrom taskq_cli.main import main\n"
        f"resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))\nsys.exit(main())\n"
    )
    command.chmod(0o755)
    return command


@pytest.mark.parametrize("door", UNIX_DOORS)
@pytest.mark.parametrize("size", [0, MIB])
@pytest.mark.usefixtures("fresh_starts")
def test_endless_multipart_message_is_not_kept(lab, door, size):
    node = lab.join_node("gpu1")
    path, daemon = behind(door, lab, node)
    before, peer = peak_memory(daemon), connect(lab.sandbox, path)
    parts = (zmtp.header(size, zmtp.MORE) + bytes(size)) * (1 if size else MIB // 2)
    with pytest.raises(ConnectionError):
        list(map(peer.sendall, [parts] * 256))
    assert peak_memory(daemon) - before < 16 * MIB
    assert lab.client_at(node.home).submit("true").wait().state == "succeeded"


@pytest.mark.parametrize(("size", "count"), [(MIB, 256), (0, 500_000)])
@pytest.mark.usefixtures("fresh_starts")
def test_long_multipart_message_under_curve_is_not_read(lab, size, count):
    """Its connection is closed twenty seconds later, which this does not wait for."""
    carol, key = lab.log_in("carol")
    wire, before = Wire(lab.sandbox, key), peak_memory(lab.broker)
    wire.call(Ping())
    part = zmq.Frame(bytes(size))
    for _ in range(count):
        wire.socket.send(part, zmq.SNDMORE)
    wire.socket.send(b"")

    for _ in range(300):  # each is a turn, in which the flood could be read on
        carol.ping()
    assert peak_memory(lab.broker) - before < 24 * MIB


@pytest.mark.parametrize("door", UNIX_DOORS)
@pytest.mark.usefixtures("fresh_starts")
def test_unfinished_frames_share_their_users_memory(lab, door):
    node = lab.join_node("gpu1")
    path, daemon = behind(door, lab, node)
    before, peers = peak_memory(daemon), [connect(lab.sandbox, path) for _ in range(12)]
    for peer in peers:
        peer.sendall(zmtp.header(limits.MESSAGE_BYTES) + bytes(limits.MESSAGE_BYTES - 1))
    assert peak_memory(daemon) - before < limits.BUFFER_BYTES_A_USER + 32 * MIB

    wire, large = Wire(lab.sandbox, path), plain(Ping()) | {"padding": bytes(MIB)}
    wire.send(new_call(large))
    assert "may take up to 96M" in wire.receive().refusal.message
    assert wire.call(Ping())
    for peer in peers:
        peer.close()
    eventually(lambda: wire.send(new_call(large)) or wire.receive().result)


@pytest.mark.usefixtures("fresh_starts")
def test_peers_without_a_key_hold_nothing_and_keep_no_one_out(lab):
    lab.shell.executable = with_files(lab.sandbox, 1024, 1024)
    lab.broker.restart()
    before = peak_memory(lab.broker)
    hello = zmtp.header(200, zmtp.COMMAND) + b"\x05HELLO\x01".ljust(200, b"\0")
    for opening in (zmtp.header(30 * MIB), hello, hello * 3, b"GET / HTTP/1.1\r\n" * 8):
        for peer in [connect(lab.sandbox, lab.address) for _ in range(25)]:
            peer.sendall(zmtp.greeting(b"CURVE") + opening)
            until_closed(peer)
    for _ in range(1100):
        connect(lab.sandbox, lab.address)
    node = lab.join_node("gpu1")
    assert lab.client_at(node.home).submit("true").wait().state == "succeeded"
    assert peak_memory(lab.broker) - before < 24 * MIB


def test_agent_with_few_files_turns_away_only_the_user_who_has_too_many(lab, carol, dave):
    machine = Machine(lab.sandbox)
    machine.add_users(carol, dave)
    node = lab.join_node("gpu1", machine=machine, executable=carol.taskq)
    node.agent.stop()
    limited = lab.sandbox.root / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -n 1024\nexec {carol.taskq} "$@"\n')
    limited.chmod(0o755)
    node.shell.executable = limited
    node.agent.start()

    peers = [connect(lab.sandbox, node.home / "agent.sock") for _ in range(1100)]
    assert lab.shell_on(node, carol).taskq("run", "echo", "served").stdout == "served\n"
    with pytest.raises(Refused, match="too many connections: there is room for 288 of yours"):
        lab.client_at(node.home).ping()
    for peer in peers:
        peer.close()
    assert lab.shell_on(node).taskq("run", "echo", "served").stdout == "served\n"
    assert "lost the broker" not in node.agent.log


def test_agent_has_clients_beyond_its_soft_limit_and_jobs_do_not(lab):
    node = lab.join_node("gpu1", executable=with_files(lab.sandbox, 1024, 4096))
    for _ in range(1100):
        connect(lab.sandbox, node.home / "agent.sock")
    wire = Wire(lab.sandbox, node.home / "agent.sock")
    job = lab.client.job(wire.call(submission("/bin/sh", "-c", "ulimit -Sn; ulimit -Hn"))["id"])
    assert (job.wait().state, job.logs()) == ("succeeded", "1024\n4096\n")


def test_agent_gets_in_though_its_user_has_too_many_connections(cluster, node):
    cluster.client.ping()
    for _ in range(limits.CONNECTIONS_A_USER):
        connect(cluster.sandbox, cluster.home / "broker.sock")
    assert "too many connections" in cluster.taskq("list", check=False).stderr
    node.agent.stop()
    for _ in range(8):
        connect(cluster.sandbox, cluster.home / "broker.sock")
    node.agent.start()
    assert cluster.submit("true").wait().state == "succeeded"


@pytest.mark.parametrize("door", [*UNIX_DOORS, "user's key"])
def test_flood_of_costly_requests_starves_no_other_user_or_agent(lab, alice, door):
    """On the broker's socket, the flood and the agent come from one uid."""
    node = (lab.add_node if door == "broker's socket" else lab.join_node)(
        "gpu1", executable=alice.taskq
    )
    lab.submit("true", array="1-500", hold=True)
    to, _ = behind(door, lab, node)
    other = lab.shell_of(alice) if door == "broker's socket" else lab.shell_on(node, alice)
    wires = [Wire(lab.sandbox, to) for _ in range(50)]
    with flooding(wires, codec.encode(new_call(ListJobs()))) as replies:
        eventually(lambda: replies() > 200)
        assert other.taskq("run", "echo", "served").stdout == "served\n"
    assert "lost the broker" not in node.agent.log
    assert "unreachable" not in lab.broker.log


@pytest.fixture
def busy_broker(lab):
    """Each of its rounds is as long as one user can make it with queries."""
    lab.submit("true", array="1-500", hold=True, wait_for_node=True)
    _, key = lab.log_in("dave")
    wires = [Wire(lab.sandbox, key) for _ in range(4)]
    with flooding(wires, codec.encode(new_call(ListJobs()))) as replies:
        eventually(lambda: replies() > 20)
        yield


def test_busy_broker_sends_large_orders_before_the_agent_gives_up(lab, busy_broker):
    node = lab.join_node("gpu1")
    large = {f"VALUE_{number}": "x" * 100_000 for number in range(10)}
    assert lab.submit("true", array="1-30", env=large).wait(PATIENCE).state == "succeeded"
    assert "lost the broker" not in node.agent.log


def test_busy_broker_does_not_spend_a_round_on_each_piece_of_a_request(lab, busy_broker):
    large, small = (Wire(lab.sandbox, lab.home / "broker.sock") for _ in range(2))
    large.send(new_call(plain(Ping()) | {"padding": bytes(30 * MIB)}))
    for _ in range(60):  # each takes a round, and a socket's buffer holds about 200 KiB
        if large.socket.poll(0):
            break
        small.call(Ping())
    assert large.socket.poll(0)
    assert large.receive().result


@pytest.mark.usefixtures("fresh_starts")
def test_agent_holds_little_for_a_broker_that_does_not_read(lab):
    node = lab.join_node("gpu1")
    wire = Wire(lab.sandbox, node.home / "agent.sock")
    wire.call(Ping())
    before = peak_memory(node.agent)
    large = zmq.Frame(codec.encode(new_call(plain(Ping()) | {"padding": bytes(4 * MIB)})))
    lab.broker.process.suspend()
    for _ in range(60):
        wire.socket.send(large)
    for _ in range(300):  # each greeting is a turn, in which the flood could be read on
        with connect(lab.sandbox, node.home / "agent.sock") as peer:
            peer.recv(1)
    lab.broker.process.resume()
    assert all(wire.receive().result for _ in range(60))
    assert peak_memory(node.agent) - before < 64 * MIB


def test_users_behind_one_node_take_turns_at_the_broker(lab):
    """An older agent forwards a flood as it comes."""
    node = Wire(lab.sandbox, lab.node_key("gpu1"))
    sweep = submission("true", array=ArraySpec([*range(150)]), wait_for_node=True)
    ids = [node.call(sweep, vouching_for="carol")["id"]]
    lab.broker.process.suspend()
    for ticket in range(200):  # small, so that all have arrived long before they are done
        costly = codec.encode(new_call(SetPriority(ids=ids, priority=ticket + 1)))
        node.send(Forwarded(ticket.to_bytes(2), "carol", costly))
    node.send(Forwarded(b"last", "dave", codec.encode(new_call(Ping()))))
    lab.broker.process.resume()
    tickets = [node.receive().ticket for _ in range(201)]
    assert tickets[-1] != b"last"


def test_waits_that_outlast_their_connections_are_bounded(lab):
    node = Wire(lab.sandbox, lab.node_key("gpu1"))
    wait = Wait(ids=[lab.submit("true", wait_for_node=True).id], seconds=60)
    for ticket in range(limits.WAITS_A_USER + 2):
        node.send(Forwarded(ticket.to_bytes(2), "carol", codec.encode(new_call(wait))))
    assert b"4,000 waits at once" in node.receive(lambda it: isinstance(it, Returned)).reply
    with pytest.raises(NotReady, match="4,000 waits at once"):
        node.call(wait, vouching_for="carol")
    wait.seconds = 0
    assert node.call(wait, vouching_for="dave")["counts"]["pending"] == 1


def test_client_waits_for_a_broker_that_is_too_busy_to_greet_it(cluster):
    cluster.broker.process.suspend()
    command = cluster.shell.start("list")
    with pytest.raises(subprocess.TimeoutExpired):
        command.wait(7)
    cluster.broker.process.resume()
    command.communicate()
    assert command.returncode == 0
