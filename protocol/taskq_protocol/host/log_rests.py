"""Naming the rest of a long log, and reading it only from that very file, while it is the same."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress

from taskq_protocol.host.clock import boot_id
from taskq_protocol.messages.log_rests import LogRest

_ENDING_BYTES = 4096
_PIECE_BYTES = 64 << 10


def name_rest(file: int, path: str, start: int, end: int) -> LogRest:
    status, count = os.fstat(file), min(end - start, _ENDING_BYTES)
    return LogRest(
        boot=boot_id(),
        path=path,
        device=status.st_dev,
        inode=status.st_ino,
        start=start,
        end=end,
        ending=os.pread(file, count, end - count),
    )


def read_rest(rest: LogRest, open_file: Callable[[str, int], int] = os.open) -> Iterator[bytes]:
    """It stops at any trouble, which the next ordinary read of the log will explain."""
    with suppress(OSError, ValueError), ExitStack() as opened:
        if rest.boot != boot_id():
            return
        file = open_file(rest.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        opened.callback(os.close, file)
        status = os.fstat(file)
        if (status.st_dev, status.st_ino) != (rest.device, rest.inode):
            return
        offset, count = rest.start, len(rest.ending)
        while piece := os.pread(file, min(rest.end - offset, _PIECE_BYTES), offset):
            if os.pread(file, count, rest.end - count) != rest.ending:  # it was written anew
                return
            yield piece
            offset += len(piece)
