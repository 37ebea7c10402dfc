"""What every attendant does first and last."""

import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

from taskq_agent.account import Account
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.local.attendants.assignment import Assignment
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.spawning import set_process_name
from taskq_protocol.wire.codec import unpack
from taskq_protocol.wire.streams import Stream


def attend(
    serve: Callable[[Stream, Assignment], None], become: Callable[[Account], None] = Account.become
) -> None:
    """`serve` runs as the user, who may be unable to import. Its TaskqError reaches them."""
    set_process_name("taskq-attendant")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with socket.socket(fileno=0) as agent:
        message, descriptors, *_ = socket.recv_fds(agent, MESSAGE_BYTES, 1)
        assignment = unpack(message, Assignment)
        assignment.descriptors = descriptors
        with (
            suppress(TaskqError),
            Stream.join(assignment.broker, assignment.attend.far_end) as stream,
        ):
            become(assignment.account)
            Thread(target=stream.abort_once_silent, daemon=True).start()
            serve(stream, assignment)
