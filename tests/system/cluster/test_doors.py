"""Every way into a job opens to its owner alone, and shuts when their key is revoked.

It goes by the protocol's list of purposes, so a new one is tried here without being named.
"""

import select
from contextlib import ExitStack

import pytest

from taskq import Refused
from taskq.streams import open_stream
from taskq.submit.submission import build_submission
from taskq.upload.sending import Parcel
from taskq_protocol.errors import KeyRefused, StreamBroken
from taskq_protocol.messages.streams import PURPOSES, OpenStream, Pass
from taskq_protocol.messages.uploads import Announced, Get, OpenStore
from taskq_protocol.wire.streams import Stream
from tests.harness import eventually, processes, until
from tests.harness.lab import Lab
from tests.harness.terminal import Terminal

INTO_A_JOB = [purpose for purpose in PURPOSES if purpose != "home"]
COMMANDS = {"attach": [], "exec": ["touch", "entered"], "fetch": [], "port": [8888]}


def open_store(client):
    connection = client._connection
    return Stream.join(connection.route.broker_address, connection.call(OpenStore(), Pass))


def look_up(client, upload):
    with open_store(client) as stream:
        stream.send(Get(upload))
        return stream.expect(Announced).size


def test_only_the_owner_gets_in_and_only_until_their_key_is_revoked(sandbox, alice, bob):
    lab = Lab(sandbox)
    node = lab.join_node("gpu1")
    with ExitStack() as opened:
        shell = opened.enter_context(Terminal(lab.shell_of(alice), "--gpus=0"))
        id = shell.expect(r"job (\d+) has started")[1]
        owner, _ = lab.log_in(alice.name)
        request, parcel = build_submission("true", {}), Parcel(None, b"secret")
        parcel.store(owner._connection, request)
        upload = parcel.attached_to(request).spec.upload
        theirs = f"job {id} belongs to {alice.name}"

        # A user's laptop; the administrator on the head; root on the job's own node.
        for other in (lab.log_in(bob.name)[0], lab.client, lab.client_at(node.home)):
            for purpose in INTO_A_JOB:
                with pytest.raises(Refused, match=theirs):
                    open_stream(other._connection, id, 0, purpose)
            with pytest.raises(Refused, match="no longer has"):
                look_up(other, upload)
        for command, words in COMMANDS.items():
            with Terminal(lab.shell_on(node, bob), id, *words, command=command) as typed:
                typed.expect(f"error: {theirs}")
                assert typed.client.wait() == 1
        assert not (sandbox.work / "entered").exists()

        assert look_up(owner, upload) > 0
        streams = [open_stream(owner._connection, id, 0, purpose) for purpose in INTO_A_JOB]
        streams.append(open_store(owner))
        for stream in streams:
            opened.callback(stream.close)
        unused = owner._connection.call(OpenStream(id=id, purpose="exec"), Pass)
        assert not select.select(streams, [], [], 0)[0]

        lab.client.admin.revoke(f"user:{alice.name}")
        eventually(lambda: len(select.select(streams, [], [], 0)[0]) == len(streams))
        for stream in streams:
            with pytest.raises(StreamBroken):
                stream.receive()
        with pytest.raises(StreamBroken):
            Stream.join(lab.address, unused)
        for purpose in INTO_A_JOB:
            with pytest.raises(KeyRefused):
                open_stream(owner._connection, id, 0, purpose)
        with pytest.raises(KeyRefused):
            open_store(owner)

        # What is left is her shell, which she opened on the head with no key.
        eventually(lambda: len(processes.descendants("taskq-attendant")) == 1)
        shell.type("echo $((6 * 7))\n")
        shell.expect("42")


def test_relayed_job_has_no_door(cluster, node, volcengine):
    cluster.client.relays.add(
        "far", volcengine.kind, option=volcengine.options, **volcengine.arguments
    )
    job = cluster.submit("sleep 999", on="far")
    until(job, state="running")
    for purpose in ("attach", "exec", "port"):
        with pytest.raises(Refused, match="runs through the relay far"):
            open_stream(cluster.client._connection, job.id, 0, purpose)
    with Terminal(cluster.shell, "--on=far") as typed:
        typed.expect("error: a shell cannot run through the relay far")
