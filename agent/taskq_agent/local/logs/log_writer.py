"""Writing a job's output, short of filling the disk that holds taskq's state.

Part of the keeper process, and of the copier that it forks.
"""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from taskq_agent.descriptors import write_all
from taskq_agent.local.logs.reserve import room_for_log
from taskq_agent.logs.copies import COPY_BYTES
from taskq_agent.logs.times import TimesWriter

PIECE_BYTES = 64 << 10

_CUT = "the disk that holds taskq's state is nearly full"


class LogFile:
    def __init__(self, descriptor: int, status: os.stat_result, guarded: Collection[int]) -> None:
        self.descriptor = descriptor
        self.guarded = status.st_dev in guarded
        self._start = status.st_size
        self._allowance = 0

    @property
    def size(self) -> int:
        return os.fstat(self.descriptor).st_size

    def has_room(self, count: int, *, after_a_cut: bool = False) -> bool:
        if not self.guarded:
            return True
        if count > self._allowance:
            written = self.size - self._start + count
            self._allowance = room_for_log(self.descriptor, written, count, after_a_cut=after_a_cut)
        if count > self._allowance:
            return False
        self._allowance -= count
        return True

    def write(self, data: bytes) -> None:
        write_all(self.descriptor, data)


class LogWriter:
    """What cannot be written is left out, so that the job runs on."""

    def __init__(
        self,
        path: str,
        file: LogFile,
        copy: LogFile | None,
        remove_copy: Callable[[], None],
        times: TimesWriter,
    ) -> None:
        self.file, self.copy, self._times = file, copy, times
        self.problem: str | None = None  # why some of the output is missing
        self.left_out = 0  # bytes, since the log was cut
        self._path, self._remove_copy = path, remove_copy
        self._copied = 0

    def write(self, data: bytes) -> None:
        self._keep(data)
        try:
            if self._has_room(len(data)):
                if self.left_out:
                    self.file.write(b"[taskq: %d bytes were left out]\n" % self.left_out)
                    self.left_out = 0
                self.file.write(data)
                return
            cut_before, self.left_out = self.left_out, self.left_out + len(data)
            if not cut_before:
                self.fail(_CUT)
                self.file.write(f"\n[taskq: output is left out from here: {_CUT}]\n".encode())
        except OSError as error:
            self.fail(error.strerror)

    def write_apart(self, file: LogFile, path: str, data: bytes) -> None:
        """Errors that have a file of their own. The copy has them too, so `logs` shows both."""
        self._keep(data)
        try:
            if file.has_room(len(data)):
                file.write(data)
            else:
                self.fail(_CUT, path)
        except OSError as error:
            self.fail(error.strerror, path)

    def fail(self, why: str | None, path: str | None = None) -> None:
        problem = f"some of its output was not written to {(path or self._path)[-500:]}: {why}"
        self.problem = self.problem or problem

    def drop_copy(self) -> None:
        """Readers turn to the user's file."""
        copy, self.copy = self.copy, None
        if copy:
            with suppress(OSError):
                self._remove_copy()
            with suppress(OSError):
                os.ftruncate(copy.descriptor, 0)

    def _keep(self, data: bytes) -> None:
        if self._times.is_due:
            with suppress(OSError):
                self._times.mark(self.file.size, self.copy.size if self.copy else None)
        if self.copy:
            self._write_copy(self.copy, data)

    def _has_room(self, count: int) -> bool:
        if self.file.has_room(count, after_a_cut=bool(self.left_out)):
            return True
        if self.copy and self.copy.guarded:
            self.drop_copy()
            return self.file.has_room(count)
        return False

    def _write_copy(self, copy: LogFile, data: bytes) -> None:
        self._copied += len(data)
        with suppress(OSError):
            if self._copied <= COPY_BYTES and copy.has_room(len(data)):
                copy.write(data)
                return
        self.drop_copy()
