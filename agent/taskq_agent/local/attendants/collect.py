"""The attendant that hands over what functions have returned on this node. It unpickles nothing."""

import os
import stat
from contextlib import suppress

from taskq_agent.local.attendants.assignment import Assignment
from taskq_agent.local.attendants.attendant import attend
from taskq_protocol.messages.returns import Collect, Collected, Discard
from taskq_protocol.wire.streams import PIECE_BYTES, Stream

_PREFIX = "taskq-return-"


def main(_arguments: list[str]) -> None:
    attend(_serve)


def _serve(stream: Stream, _assignment: Assignment) -> None:
    while request := stream.receive(Collect | Discard):
        is_a_reply = os.path.basename(request.path).startswith(_PREFIX)
        if isinstance(request, Collect):
            stream.send(Collected(_send(stream, request.path) if is_a_reply else "it is no reply"))
        elif is_a_reply:
            with suppress(OSError, ValueError):
                os.unlink(request.path)


def _send(stream: Stream, path: str) -> str | None:
    """Returns what went wrong."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", 0) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return "it is not a plain file"
            while piece := file.read(PIECE_BYTES):
                stream.write(piece)
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    return None
