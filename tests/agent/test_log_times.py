"""The file that says when a log's parts were written, under a clock that the test sets."""

import os
from contextlib import suppress
from types import SimpleNamespace

import pytest

from taskq.labels import Labeller
from taskq_agent.children import MESSAGE_BYTES
from taskq_agent.logs import times as log_times
from taskq_agent.logs.pieces import read_piece
from taskq_agent.logs.times import UNKNOWN, Times, TimesWriter
from taskq_protocol.messages.attempts import FetchLog, LogExtent
from taskq_protocol.messages.requests import LogChunk
from taskq_protocol.wire.codec import pack

BEGAN = 2_000_000_000


class Log:
    def __init__(self, path):
        self.path, self.now, self.data, self.is_full = path, BEGAN + 0.9, bytearray(), False
        self._writer = TimesWriter(self.now, self._open)

    def _open(self, flags):
        if self.is_full:
            raise OSError
        return os.open(self.path, flags)

    def write(self, data, after):
        self.now += after
        if self._writer.is_due:
            self._writer.mark(len(self.data), None)
            if not self.is_full:
                os.utime(self.path, (self.now, self.now))
        self.data += data

    def read(self, **where):
        descriptor = None
        with suppress(OSError):
            descriptor = os.open(self.path, os.O_RDONLY)
        times = Times(BEGAN, SimpleNamespace(st_mtime=self.now), descriptor, of_a_copy=False)
        order = FetchLog(ticket=1, user="", log=LogExtent("log"), **where)
        piece = read_piece(order, len(self.data), self._bytes, times)
        if descriptor is not None:
            os.close(descriptor)
        assert len(pack(piece)) < MESSAGE_BYTES
        return piece

    def _bytes(self, count, start):
        return bytes(self.data[start : start + count])

    def seconds(self, **where):
        """Of each line, from the start."""
        found = []
        while True:
            piece = self.read(**where)
            for at in (at for at, byte in enumerate(piece.data) if byte == ord("\n")):
                second = [second for place, second in piece.times if place <= at][-1]
                found.append(None if second == UNKNOWN else second - BEGAN)
            if not piece.more:
                return found
            where = {"offset": piece.offset}


@pytest.fixture
def log(tmp_path, monkeypatch):
    log = Log(tmp_path / "times")
    monkeypatch.setattr(log_times, "time", SimpleNamespace(time=lambda: log.now))
    return log


def test_short_job_has_no_file_and_a_chatty_one_a_record_a_second(log):
    log.write(b"a\n", after=0.2)
    assert (log.seconds(), log.path.exists()) == ([0], False)
    for _ in range(24):
        log.write(b"b\n", after=0.125)
    assert log.seconds() == [0] + [1] * 7 + [2] * 8 + [3] * 8 + [4]
    assert log.path.stat().st_size == 4 * 16


def test_more_times_than_fit_a_message_come_in_pieces(log):
    for _ in range(1200):
        log.write(b"x" * 200 + b"\n", after=1)
    assert log.seconds() == list(range(1, 1201))
    assert log.seconds(tail=2) == [1199, 1200]


def test_tail_behind_a_long_bar_has_its_times(log):
    log.write(b"before\n", after=1)
    log.write(b"\rbar" * 30_000, after=5)
    log.write(b"\rdone\n", after=5)
    log.write(b"after\n", after=5)
    assert log.read(tail=3).data == b"before\ndone\nafter\n"
    assert log.seconds(tail=3) == [1, 11, 16]


def test_records_thin_out_in_a_very_long_job(log, monkeypatch):
    monkeypatch.setattr(log_times, "_RECORDS_A_PRECISION", 10)
    for _ in range(2000):
        log.write(b"\n", after=1)
    assert log.path.stat().st_size < 80 * 16
    assert all(0 <= line - second <= 128 for line, second in enumerate(log.seconds(), 1))


def test_time_that_was_not_kept_is_not_guessed(log):
    log.write(b"a\n", after=1)
    log.is_full = True
    log.write(b"b\n", after=10)
    assert log.seconds() == [None, None]
    log.is_full = False
    log.write(b"c\n", after=10)
    assert log.seconds() == [1, None, 21]
    log.data.clear()  # as by logrotate
    log.write(b"d\n", after=10)
    assert log.seconds() == [31]
    log.path.unlink()
    assert log.seconds() == [None]


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_labels_do_not_depend_on_how_a_log_is_cut_into_pieces(size):
    data, labeller = b"a\r\n\n\r1%\r2%\r\nend", Labeller(times=False, ranks=True)
    pieces = (LogChunk(data=data[at : at + size]) for at in range(0, len(data), size))
    labelled = b"".join(labeller.label(0, piece) for piece in pieces) + labeller.finish(0)
    assert labelled.replace(b"[rank 0] ", b">") == b">a\r\n>\n>1%\r>2%\r\n>end\n"


def test_ranks_never_share_a_line():
    labeller, long = Labeller(times=False, ranks=True), b"x" * 70_000
    writes = [(0, b"1%\r2"), (1, b"err"), (1, b"or\n"), (0, b"%\r"), (1, long), (0, b"\nok\n")]
    labelled = b"".join(labeller.label(rank, LogChunk(data=it)) for rank, it in writes)
    assert (labelled + labeller.label(1, LogChunk(data=b"y\n"))).split(b"\n") == [
        *(b"[rank 0] 1%\r", b"[rank 1] error", b"[rank 0] 2%\r", b"[rank 1] " + long),
        *(b"[rank 0] ok", b"[rank 1] y", b""),
    ]
