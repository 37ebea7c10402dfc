"""A head's agent and its users stay with a queue that moves to PostgreSQL, and back."""

import pytest

from taskq_protocol.host.home import Home
from tests.harness import eventually
from tests.harness.daemons import AGENT_SETTINGS, Daemon, write_config
from tests.harness.heads import Heads

pytestmark = pytest.mark.on_sqlite


def test_running_agent_gets_a_key_when_it_needs_one_and_then_does_without(database, sandbox, gate):
    heads = Heads(sandbox, database)
    first = heads.add(start=False)
    home = Home.at(first.home)

    def serve(*, move, **settings):
        write_config(first.home, broker=settings, agent=AGENT_SETTINGS)
        if move:
            first.shell.taskq("restore", "--move")
        first.start(wait=False)

    serve(move=False)
    agent = Daemon(first.shell, "agent", ready=lambda: "connected" in agent.log)
    agent.start()
    sandbox.cleanups.callback(agent.stop)
    job = first.client.submit(gate.command)
    gate.reached()
    assert not any([home.head_key.exists(), home.agent_socket.exists(), home.knows_heads])

    first.broker.stop()
    serve(move=True, listen=first.address, ledger=database)
    first.until("leader")
    second = heads.add()
    eventually(lambda: home.knows_heads and second.address in home.head_key.read_text())
    first.broker.stop()
    assert first.client.submit("true").wait().state == "succeeded"

    second.broker.stop()
    serve(move=True)
    eventually(lambda: not home.knows_heads, describe=lambda: agent.log)
    assert job.exec(["echo", "in"], capture_output=True).stdout == b"in\n"
    gate.open()
    assert job.wait().state == "succeeded"
