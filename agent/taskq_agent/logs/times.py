"""When each part of a log was written. The keeper notes that in a file beside it.

A record says that from an offset on, the output is of a later second. So a job that writes only as
it starts has no such file, and none has more than a record a second.
"""

import os
import re
import struct
import time
from bisect import bisect_right
from collections.abc import Callable

UNKNOWN = 0

_RECORD = struct.Struct("<QII")  # the offset in the log, that in taskq's copy of it, and the second
_MOST_IN_A_COPY = 2**32 - 1
_RECORDS_A_PRECISION = 1 << 20  # twelve days of them. Each such lot is half as precise as the last
_SHORT_JOB_SECONDS = 0.25
_SLACK_SECONDS = 2.0  # in the times of files


def times_name(log_name: str, began: int) -> str:
    """With the time in it, so that it is not that of an earlier job with the same id."""
    return f"{log_name.removesuffix('.log')}.{began}.times"


def log_name(name: str) -> str:
    """Of the log that a file in a log folder is, or has the times of."""
    return re.sub(r"\.\d+\.times\Z", ".log", name)


class TimesWriter:
    """It holds nothing open, so that a keeper and its copiers can take turns."""

    def __init__(self, began: float, open_file: Callable[[int], int]) -> None:
        self._open = open_file
        self._second = int(began)
        self._next = max(self._second + 1, began + _SHORT_JOB_SECONDS)
        self._offset, self._truncated = 0, False
        self._gap = b""  # stands for the records that could not be written

    @property
    def is_due(self) -> bool:
        return not self._second <= time.time() < self._next

    def mark(self, offset: int, in_copy: int | None) -> None:
        """What is written from these offsets on is written now."""
        self._second = int(time.time())
        self._next = self._second + 1
        self._truncated, self._offset = self._truncated or offset < self._offset, offset
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        if self._truncated and in_copy is None:  # the records are of what the user has thrown away
            flags |= os.O_TRUNC
            self._truncated, self._gap = False, _RECORD.pack(0, 0, UNKNOWN)
        offsets = offset, _MOST_IN_A_COPY if in_copy is None else min(in_copy, _MOST_IN_A_COPY)
        try:
            with open(self._open(flags), "ab") as file:
                file.write(self._gap + _RECORD.pack(*offsets, self._second))
                self._next = self._second + _precision(file.tell() // _RECORD.size)
            self._gap = b""
        except (OSError, struct.error):
            self._gap = self._gap or _RECORD.pack(*offsets, UNKNOWN)


class Times:
    """The records, as a reader finds them after it has measured the log."""

    def __init__(
        self, began: int, log: os.stat_result, descriptor: int | None, *, of_a_copy: bool
    ) -> None:
        self._began, self._column = began, int(of_a_copy)
        self._descriptor = descriptor
        status = None if descriptor is None else os.fstat(descriptor)
        self._count = status.st_size // _RECORD.size if status else 0
        noted_at = status.st_mtime if status and self._count else began
        # Or else records are missing at the end: the disk was full, or the file has been deleted.
        self._is_whole = log.st_mtime < noted_at + _precision(self._count) + _SLACK_SECONDS

    def within(self, start: int, end: int, most: int) -> list[tuple[int, int]]:
        """The offsets from `start` on at which another second begins, each with that second."""
        if start >= end:
            return []
        after = bisect_right(range(self._count), start, key=lambda at: self._records(at, 1)[0][0])
        records = self._records(after - 1, most) if after else self._records(0, most - 1)
        marks = records if after else [(start, self._began), *records]
        if not self._is_whole and after - 1 + len(marks) == self._count:
            marks[-1] = marks[-1][0], UNKNOWN
        return [(max(offset, start), second) for offset, second in marks if offset < end]

    def _records(self, first: int, most: int) -> list[tuple[int, int]]:
        if self._descriptor is None:
            return []
        count = min(most, self._count - first)
        data = os.pread(self._descriptor, count * _RECORD.size, first * _RECORD.size)
        return [(record[self._column], record[2]) for record in _RECORD.iter_unpack(data)]


def _precision(records: int) -> int:
    """In seconds."""
    return 1 << records // _RECORDS_A_PRECISION
