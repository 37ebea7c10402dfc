"""A step's start while a node is out of reach, and a signal that meets a changing job."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from taskq_agent import processes
from taskq_agent.local.batch.lead import Lead
from taskq_agent.local.batch.signalling import signal_all
from taskq_agent.local.json_line import JsonLine
from taskq_protocol.errors import Refused
from taskq_protocol.messages.steps import Busy, Placed, Share
from taskq_protocol.wire import steps
from taskq_protocol.wire.streams import Stream
from tests.agent.batch.test_rules import FACTS, JOB, NODES, request


def test_a_process_that_leaves_the_scan_is_not_left_stopped():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        scans = iter([[processes.read_status(cat.pid)], []])
        signal_all(lambda: next(scans), signal.SIGTERM)
        cat.stdin.close()
        try:
            assert cat.wait(60) == 0
        finally:
            cat.kill()


@pytest.mark.parametrize("returns", [True, False])
def test_a_step_waits_for_a_node_until_it_answers_or_the_job_ends(returns):
    near, far = socket.socketpair()
    steward, ours = JsonLine.pair()
    with ThreadPoolExecutor() as pool, socket.socket() as door, near, far:
        door.bind(("127.0.0.1", 0))
        second = replace(NODES[1], address="127.0.0.1", port=door.getsockname()[1])
        job = JOB._replace(facts=replace(FACTS, nodes=(NODES[0], second)))
        lead = pool.submit(lambda: Lead(job, ours, Stream(far, steps.LOCAL), request("-n1")).run())
        with closing(steward), closing(Stream(near, steps.LOCAL)) as srun:
            steward.tell(number=0, shares=to_builtins([Share(rank=1, tasks=(0,), cpus=1, gpus=())]))
            assert srun.expect(Busy).why.startswith("n2: cannot reach port")
            if returns:
                door.listen()
                with door.accept()[0] as caller:
                    caller.sendall(challenge := bytes(steps.CHALLENGE_BYTES))
                    answer = caller.recv(steps.ANSWER_BYTES, socket.MSG_WAITALL)
                    Stream(caller, steps.admitted(FACTS.secret, challenge, answer))
                    assert srun.expect(Placed).tasks == 1
            else:
                steward.tell(ending=None)
                assert isinstance(lead.exception(), Refused)
    ours.close()
