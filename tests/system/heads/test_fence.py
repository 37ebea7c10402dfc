"""A leader that cannot confirm its lock sends nothing, on either socket.

Among real faults the moment is too short to be met, since each tick asks the database too.
"""

import subprocess
import sys

import pytest

from taskq_protocol.messages.requests import Ping
from taskq_protocol.wire.keys import decode_token
from tests.harness import eventually
from tests.harness.heads import Heads
from tests.harness.wire import Wire, new_call

# A real head, whose lease is found to be lost as soon as a file is there.
BROKER = """
import os, sys
from taskq_broker.daemon import serve
from taskq_broker.heads.lease import Lease
from taskq_protocol.host.home import Home

Lease.confirm = lambda self: os.path.exists(sys.argv[2]) and os._exit(7)
serve(Home.at(sys.argv[1]))
"""


@pytest.mark.parametrize("over_tcp", [False, True])
def test_no_answer_leaves_unconfirmed(sandbox, database, over_tcp):
    head, lost = Heads(sandbox, database).add(start=False), sandbox.root / "lost"
    with subprocess.Popen([sys.executable, "-c", BROKER, head.home, lost]) as broker:
        try:
            eventually(lambda: head.client.ping())
            token = decode_token(head.client.admin.invite())
            wire = Wire(sandbox, token if over_tcp else head.home / "broker.sock")
            wire.send(new_call(Ping()))
            wire.receive()
            lost.touch()
            wire.send(new_call(Ping()))
            eventually(lambda: wire.socket.poll(0) or broker.poll())
            assert (wire.socket.poll(0), broker.poll()) == (0, 7)
        finally:
            broker.kill()
