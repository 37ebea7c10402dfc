"""The process that holds srun's end of a tether, and opens a new stream when one breaks.

It outlives an srun that is killed, and so can tell the job that this was no mere break.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

from taskq.connection import Connection
from taskq.streams import join, open_stream
from taskq_protocol.errors import KeyRefused, Refused, StreamBroken, TaskqError
from taskq_protocol.host.spawning import own_command, set_process_name
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.refusals import Refusal
from taskq_protocol.messages.requests import ShowJob
from taskq_protocol.messages.streams import OpenStream, Pass
from taskq_protocol.wire import codec
from taskq_protocol.wire.steps import LOCAL
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.tether import AWAY_SECONDS, Tether, Tie, Tied

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_AFTER_THE_END_SECONDS = 30.0  # for its node, which may have the last output, to reach the broker


def tethered(connection: Connection, job: str) -> Stream:
    """A stream to the job's steward that outlasts the broker."""
    admitted = connection.call(OpenStream(id=job, purpose="step"), Pass)
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            own_command(__name__, job, str(theirs.fileno())),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    assert process.stdin is not None
    assert process.stdout is not None
    with process.stdin:  # the keys must not be among its arguments
        pickle.dump((connection, admitted), process.stdin)
    with process.stdout:
        if refusal := process.stdout.read():
            ours.close()
            process.wait()
            raise codec.unpack(refusal, Refusal).error()
    return Stream(ours, LOCAL)


def main(arguments: list[str]) -> None:
    set_process_name("taskq-tether")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it goes to all, if srun is itself in a job
    job, local = arguments[0], socket.socket(fileno=int(arguments[1]))
    connection, admitted = pickle.load(sys.stdin.buffer)
    connection.undoes_stop = False
    tie = Tie(os.urandom(16).hex())
    try:
        stream: Stream | None = _tied(join(connection, admitted), tie)
    except TaskqError as error:
        os.write(1, codec.pack(Refusal.of(error)))
        return
    os.dup2(2, 1)  # srun goes on once its pipe has closed
    tether = Tether(local)
    while stream:
        with closing(stream):
            if tether.carry(stream):
                return
        stream = _rejoin(connection, job, tie)


def _tied(stream: Stream, tie: Tie) -> Stream:
    try:
        stream.expect_a_reader()
        stream.send(tie)
        stream.expect(Tied)
    except TaskqError:
        stream.close()
        raise
    return stream


def _rejoin(connection: Connection, job: str, tie: Tie) -> Stream | None:
    """None once the step is lost."""
    until, pause = time.monotonic() + AWAY_SECONDS, _FIRST_PAUSE_SECONDS
    while time.monotonic() < until:
        try:
            stream = open_stream(connection, job, 0, "rejoin")
        except KeyRefused:
            return None
        except Refused:
            with suppress(TaskqError):
                if connection.call(ShowJob(job), JobInfo).state != "running":
                    until = min(until, time.monotonic() + _AFTER_THE_END_SECONDS)
        except TaskqError:
            pass
        else:
            try:
                with suppress(StreamBroken):
                    return _tied(stream, tie)
            except Refused:  # by the node itself
                return None
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return None
