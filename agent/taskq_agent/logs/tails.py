"""Finding a log's last lines with few reads, though a progress bar makes a line of gigabytes."""

from typing import NamedTuple

from taskq_agent.logs.copies import Read
from taskq_protocol.limits import LOG_LINE_BYTES

_LEAD_BYTES = 2 * LOG_LINE_BYTES
# Through a relay, each read is a command on another machine.
_LEAP_BYTES, _LEAPS = 256 << 10, 16


class Tail(NamedTuple):
    """`lead`, and then all of the log from `start`."""

    lead: bytes
    start: int
    shortened: bool
    lead_spans: list[tuple[int, int]]  # where the parts of `lead` begin and end in the log


def find_tail(read: Read, start: int, end: int, lines: int) -> Tail:
    """An overlong line gives only its last state. If it is vast, nothing before it is given."""
    spans: list[tuple[int, int]] = []  # the last first
    shortened, leaps = False, _LEAPS
    while lines and start < end and sum(to - at for at, to in spans[1:]) < _LEAD_BYTES:
        begin, lines, overlong = _whole_lines(read, start, end, lines)
        if not overlong:
            spans.append((begin, end))
            break
        shortened = True
        spans.append((begin - len(_last_state(overlong)), end))
        if not (lines := lines - 1):
            break
        end, leaps = _start_of_line(read, start, begin - len(overlong), leaps)
    tail = Tail(b"", spans[0][0] if spans else end, shortened, [])
    for at, to in spans[1:]:
        if (room := _LEAD_BYTES - len(tail.lead)) < to - at:
            return _led_by(read(room, to - room).partition(b"\n")[2] if room else b"", to, tail)
        tail = _led_by(read(to - at, at), to, tail)
    return tail


def _led_by(part: bytes, end: int, tail: Tail) -> Tail:
    spans = [(end - len(part), end), *tail.lead_spans]
    return tail._replace(lead=part + tail.lead, lead_spans=spans)


def _whole_lines(read: Read, start: int, end: int, lines: int) -> tuple[int, int, bytes]:
    """Where they begin, how many are still wanted, and the end of an overlong one before them."""
    while True:
        size = min(end - start, LOG_LINE_BYTES)
        block = read(size, end - size)
        inner = block[:-1]  # a final newline ends the last line, and begins none
        if (found := inner.count(b"\n")) >= lines:
            return end - size + len(inner.rsplit(b"\n", lines)[0]) + 1, 0, b""
        if size == end - start:
            return start, 0, b""
        if not found:
            return end, lines, block
        end, lines = end - size + inner.index(b"\n") + 1, lines - found


def _last_state(line: bytes) -> bytes:
    """What follows its last carriage return, without any half of a character."""
    return line[line.rstrip().rfind(b"\r") + 1 :].lstrip(bytes(range(0x80, 0xC0))) or line


def _start_of_line(read: Read, start: int, position: int, leaps: int) -> tuple[int, int]:
    """Or `start`, once the leaps are used up. Also how many of those are left."""
    while leaps and position > start:
        size = min(position - start, _LEAP_BYTES)
        position, leaps = position - size, leaps - 1
        if (found := read(size, position).rfind(b"\n")) >= 0:
            return position + found + 1, leaps
    return start, leaps
