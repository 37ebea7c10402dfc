"""Cutting the piece that a client asked for out of a log, wherever the file is."""

import re

from msgspec.structs import replace

from taskq_agent.logs.copies import Read, checksum
from taskq_agent.logs.tails import Tail, find_tail
from taskq_agent.logs.times import UNKNOWN, Times
from taskq_protocol.messages.attempts import FetchLog, LogData

CHUNK_BYTES = 180 << 10  # with its envelope, it fits one message to the agent
LOG_NAME = re.compile(r"\d+(_\d+)?(\.\d+)+\.(log|times)")

_MOST_TIMES = 1000  # and these fit beside it


def from_copy(order: FetchLog) -> FetchLog | None:
    return replace(order, log=order.log.copy) if order.log.copy else None


def read_piece(order: FetchLog, size: int, read: Read, times: Times | None = None) -> LogData:
    log = order.log
    if log.checksum is not None and log.checksum != checksum(log.start, log.end or 0, read):
        why = "has been replaced or changed since, and no longer holds this job's output"
        return LogData(ticket=order.ticket, error=f"{log.path} {why}")
    end = size if log.end is None else log.end
    start = log.start if log.start <= end else 0  # or the file was truncated while it ran
    end = min(end, size)
    if order.offset is not None and order.offset <= end:
        tail = Tail(b"", max(start, order.offset), False, [])  # what lies before is another job's
    elif order.tail is not None:
        tail = find_tail(read, start, end, order.tail)
    else:
        tail = Tail(b"", start, False, [])
    start, marks = tail.start, None
    stop = min(end, start + CHUNK_BYTES - len(tail.lead))
    if times:
        marks, stop = _marks(times, tail, stop)
    data = read(stop - start, start) if start < stop else b""
    offset = start + len(data)
    return LogData(
        ticket=order.ticket,
        data=tail.lead + data,
        offset=offset,
        more=bool(data) and offset < end,
        shortened=tail.shortened,
        times=marks,
    )


def _marks(times: Times, tail: Tail, stop: int) -> tuple[list[tuple[int, int]], int]:
    """By their places in the piece; and where that must stop, for them to cover it."""
    marks: list[tuple[int, int]] = []
    place, most = 0, _MOST_TIMES // 2
    for at, to in tail.lead_spans:
        marks += ((place + offset - at, second) for offset, second in times.within(at, to, to - at))
        place += to - at
    if len(marks) > most:
        marks[:-most] = [(0, UNKNOWN)]
    rest = times.within(tail.start, stop, most)
    if len(rest) == most:
        stop = max(rest[-1][0], tail.start + 1)
    return marks + [(place + offset - tail.start, second) for offset, second in rest], stop
