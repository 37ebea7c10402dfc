"""Cutting the piece that a client asked for out of a log, wherever the file is."""

import re
from collections.abc import Callable

from taskq_protocol.attempts import FetchLog, LogData

CHUNK_BYTES = 180 << 10  # with its envelope, it fits one message to the agent
LOG_NAME = re.compile(r"\d+(_\d+)?(\.\d+)+\.log")

Read = Callable[[int, int], bytes]  # so many bytes, from this offset


def read_piece(order: FetchLog, size: int, read: Read) -> LogData:
    end = size if order.log.end is None else min(size, order.log.end)
    start = order.log.start if order.log.start <= end else 0  # or the file was truncated
    if order.offset is not None and order.offset <= end:
        start = order.offset
    elif order.tail is not None:
        start = _start_of_tail(read, start, end, order.tail)
    data = read(min(end - start, CHUNK_BYTES), start) if start < end else b""
    offset = start + len(data)
    return LogData(ticket=order.ticket, data=data, offset=offset, more=bool(data) and offset < end)


def _start_of_tail(read: Read, start: int, end: int, lines: int) -> int:
    if lines == 0:
        return end
    position = end - 1  # a final newline ends the last line, and begins none
    while position > start:
        size = min(position - start, CHUNK_BYTES)
        position -= size
        block = read(size, position)
        if (found := block.count(b"\n")) >= lines:
            return position + len(block.rsplit(b"\n", lines)[0]) + 1
        lines -= found
    return start
