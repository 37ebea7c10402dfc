"""Streams, as `taskq port` uses them: who may open one, what ends one, and what the head sees."""

import hashlib
import os
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from taskq import Refused
from taskq_protocol.errors import StreamBroken
from taskq_protocol.messages.streams import Connect, Connected, OpenStream, Pass
from taskq_protocol.wire.streams import Stream
from tests.harness import eventually, processes, until
from tests.harness.lab import Lab

# It sends back what it gets; or for `sum` a digest once the caller has finished, or `flood`s them.
SERVER = """
import hashlib, socket, socketserver, sys
class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        data = self.request.recv(3, socket.MSG_WAITALL)
        if data == b"sum":
            self.request.sendall(hashlib.sha256(self.request.makefile("rb").read()).digest())
        elif data == b"all":
            while True:
                self.request.sendall(bytes(1 << 20))
        else:
            while data:
                self.request.sendall(data)
                data = self.request.recv(1 << 16)
server = socketserver.ThreadingTCPServer((sys.argv[1], 0), Handler)
print(server.server_address[1], flush=True)
server.serve_forever()
"""
PYTHON = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else sys.executable


def serve(client, address="127.0.0.1"):
    job = client.submit([PYTHON, "-c", SERVER, address], cwd="/")
    return job, int(eventually(lambda: job.logs().endswith("\n") and job.logs()))


def connect(port):
    return socket.create_connection(("127.0.0.1", port), 30)


def echoes(connection):
    with suppress(ConnectionError):
        connection.sendall(b"hello")
        return connection.makefile("rb").read(5) == b"hello"
    return False


def exchange_of(lab):
    return processes.descendants("taskq-exchange", of=psutil.Process(lab.client.ping().pid))[0]


@pytest.fixture
def lab(sandbox):
    lab = Lab(sandbox)
    lab.join_node("gpu1")
    return lab


@pytest.fixture
def me(lab):
    return lab.client.ping().user


def test_port_is_reached_from_the_head_a_node_and_a_laptop(lab, me):
    job, port = serve(lab.client, "127.0.0.9")
    laptop, _ = lab.log_in(me)
    data = os.urandom(5_000_000)

    for client in (lab.client, lab.client_at(lab.nodes[0].home), laptop):
        with client.job(job.id).forward(port, local=0) as forwarded:
            with connect(forwarded.port) as one, connect(forwarded.port) as other:
                one.sendall(b"sum" + data)
                assert echoes(other)
                one.shutdown(socket.SHUT_WR)
                assert one.makefile("rb").read() == hashlib.sha256(data).digest()
            left_open = connect(forwarded.port)
            assert echoes(left_open)
        with left_open:
            assert not echoes(left_open)

    eventually(lambda: not processes.descendants("taskq-attendant"))


def test_command_waits_for_the_job_explains_a_closed_port_and_ends_with_the_job(
    cluster, node, gate
):
    job = cluster.submit(gate.wait, hold=True)
    with pytest.raises(Refused, match="job 1 is not running yet"):
        job.forward(80)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        command = cluster.shell.start("port", job.id, port)
        assert b"waiting for job 1 to start" in command.stderr.readline()
        cluster.client.release(job)
        local = int(command.stdout.readline().removeprefix(b"http://127.0.0.1:"))
        assert f"port {port} is not free here".encode() in command.stderr.readline()

        with connect(local) as connection:
            assert not echoes(connection)
        assert f"nothing listens on port {port} of node1".encode() in command.stderr.readline()
        refused = cluster.taskq("port", job.id, f"{port}:80", check=False)
        assert f"cannot listen on port {port}: it is in use" in refused.stderr

    gate.open()
    assert (command.communicate()[1], command.returncode) == (b"note: job 1 succeeded\n", 0)
    assert "job 1 has ended" in cluster.taskq("port", job.id, 80, check=False).stderr
    for text in ("0", "65536", "a:80", "1:2:3"):
        assert "is not a port" in cluster.taskq("port", job.id, text, check=False).stderr


def test_on_its_own_node_a_job_keeps_the_port_that_it_has_yet_to_take(cluster, node, gate):
    job = cluster.submit(gate.wait)
    job.wait_to_start()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with job.forward(port) as forwarded:
        assert forwarded.port != port
    with pytest.raises(Refused, match=f"runs on this machine, and needs port {port} itself"):
        job.forward(port, local=port)


def test_port_is_no_way_to_or_for_another_user(lab, alice, bob):
    laptop, _ = lab.log_in(alice.name)
    job, port = serve(laptop)
    stranger, _ = lab.log_in(bob.name)
    own_job, _ = serve(stranger)
    with stranger.job(own_job.id).forward(port) as forwarded, forwarded._open() as stream:
        stream.send(Connect(port))
        with pytest.raises(Refused, match=f"port {port} of gpu1 is {alice.name}'s"):
            stream.expect(Connected)

    with job.forward(port) as forwarded:
        knock = f"exec 3<>/dev/tcp/127.0.0.1/{forwarded.port}; echo hello >&3; head -c5 <&3"
        heard = subprocess.run(["bash", "-c", knock], user=bob.uid, cwd="/", capture_output=True)
        assert (heard.stdout, echoes(connect(forwarded.port))) == (b"", True)


@pytest.mark.parametrize("whose", ["user", "node"])
def test_revoking_a_key_ends_its_streams_alone(lab, me, whose):
    other_node = lab.add_node("head")
    job, port = serve(lab.client)
    other = lab.submit([PYTHON, "-c", SERVER, "127.0.0.1"], on=other_node.name)
    other_port = int(eventually(other.logs))
    laptop, _ = lab.log_in(me)
    until(job, node="gpu1")

    with laptop.job(job.id).forward(port) as doomed, other.forward(other_port) as spared:
        cut, kept = connect(doomed.port), connect(spared.port)
        assert (echoes(cut), echoes(kept)) == (True, True)
        lab.client.admin.revoke(f"user:{me}" if whose == "user" else "node:gpu1")
        assert (echoes(cut), echoes(kept)) == (False, True)


def test_pass_works_once_and_only_with_its_keys(lab):
    job, port = serve(lab.client)
    ask = OpenStream(id=job.id, purpose="port")
    good, spoiled = (lab.client._connection.call(ask, Pass) for _ in range(2))

    with Stream.join(lab.address, good) as stream:
        with pytest.raises(StreamBroken):
            Stream.join(lab.address, good)
        stream.send(Connect(port))
        stream.expect(Connected)
    with Stream.join(lab.address, Pass(spoiled.number, bytes(32), spoiled.receiving_key)) as stream:
        stream.send(Connect(port))
        with pytest.raises(StreamBroken):
            stream.expect(Connected)

    stored = b"".join(path.read_bytes() for path in lab.home.glob("broker/ledger.db*"))
    assert (b"python" in stored, good.sending_key in stored) == (True, False)


def test_stalled_reader_holds_back_its_sender_and_nothing_else(lab):
    job, port = serve(lab.client)
    with job.forward(port) as forwarded, connect(forwarded.port) as stalled:
        stalled.sendall(b"all")
        assert stalled.recv(1) == b"\0"
        with connect(forwarded.port) as other:
            assert all(echoes(other) for _ in range(500))
        assert exchange_of(lab).memory_info().rss < 40 << 20
        assert stalled.makefile("rb").read(50 << 20) == bytes(50 << 20)


def test_streams_open_again_after_the_exchange_or_a_daemon_is_killed(lab):
    job, port = serve(lab.client)
    with job.forward(port) as forwarded:
        first = connect(forwarded.port)
        assert echoes(first)
        lab.nodes[0].agent.kill()
        assert echoes(first)
        lab.nodes[0].agent.start()

        processes.end(exchange_of(lab))
        assert not echoes(first)
        eventually(lambda: echoes(connect(forwarded.port)))

        exchange = exchange_of(lab)
        lab.broker.kill()
        eventually(lambda: not processes.alive(exchange))
        lab.broker.start()
        eventually(lambda: echoes(connect(forwarded.port)))
