"""A long log comes from its file or on a stream, and in pieces where neither can be had."""

import os
import random
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from taskq import Refused, long_logs
from taskq.connection import Connection
from taskq_protocol.host import log_rests
from taskq_protocol.messages.requests import ReadLog
from taskq_protocol.messages.streams import OpenStream
from tests.harness.lab import Lab

DATA = random.Random(0).randbytes(24 << 20)
PIECES = len(DATA) // (180 << 10)


@pytest.fixture
def lab(sandbox):
    (sandbox.work / "data").write_bytes(DATA)
    (sandbox.work / "data").chmod(0o644)
    lab = Lab(sandbox)
    lab.join_node("gpu1")
    return lab


@pytest.fixture
def asked(monkeypatch):
    """The kind of each request that this process makes."""
    kinds, call = [], Connection._call

    def noting(self, request, *more, **options):
        kinds.append(type(request))
        return call(self, request, *more, **options)

    monkeypatch.setattr(Connection, "_call", noting)
    return kinds


def cost(asked):
    counts = asked.count(ReadLog), asked.count(OpenStream)
    asked.clear()
    return counts


def go_to_another_machine(monkeypatch):
    monkeypatch.setattr(log_rests, "boot_id", lambda: "another")


@contextmanager
def disk_that_hangs():
    """For this process alone, after the first piece."""
    is_back = threading.Event()

    def read_rest(rest):
        yield next(log_rests.read_rest(rest))
        is_back.wait()

    with patch.multiple(long_logs, read_rest=read_rest, _DISK_SECONDS=0.2):
        yield
    is_back.set()


def gives(pieces, expected):
    """As a bool, since pytest would take minutes to show a difference."""
    return b"".join(pieces) == expected


def test_long_log_takes_two_reads_and_survives_its_stream(lab, asked, monkeypatch, gate):
    job = lab.submit(f"cat data; {gate.wait}; echo end")
    gate.reached()
    job.wait_to_start()
    followed, seen = job.stream_logs(follow=True), b""
    while len(seen) < len(DATA):
        seen += next(followed)
    gate.open()
    whole = DATA + b"end\n"
    assert gives([seen, *followed], whole)

    asked.clear()
    assert gives(job.stream_logs(), whole)
    assert cost(asked) == (2, 0)
    with disk_that_hangs():
        assert gives(job.stream_logs(), whole)
    assert cost(asked) == (2, 1)
    go_to_another_machine(monkeypatch)
    assert gives(job.stream_logs(), whole)
    assert cost(asked) == (2, 1)
    lines = whole.split(b"\n")
    assert gives(job.stream_logs(tail=len(lines) - 11), b"\n".join(lines[10:]))
    assert cost(asked) == (2, 1)

    pieces = job.stream_logs(follow=True)
    begun = [next(pieces), next(pieces)]
    lab.broker.kill()
    lab.broker.start()
    assert gives([*begun, *pieces], whole)
    assert cost(asked)[1] == 1


def test_only_the_owner_has_a_shortcut(lab, asked, monkeypatch, alice, bob):
    job = lab.log_in(alice.name)[0].submit(["cat", "data"], cwd=lab.work)
    Path(job.wait().log_path).parent.parent.chmod(0o700)  # so that only root can enter it
    asked.clear()
    go_to_another_machine(monkeypatch)
    assert gives(job.stream_logs(), DATA)
    assert cost(asked) == (2, 1)

    assert gives(lab.client.job(job.id).stream_logs(), DATA)
    assert cost(asked) == (PIECES + 1, 0)
    with pytest.raises(Refused, match="only its owner or an administrator"):
        lab.log_in(bob.name)[0].job(job.id).logs()


@pytest.mark.parametrize("change", ["none", "appended", "replaced", "rewritten", "emptied", "gone"])
def test_rest_is_read_only_from_the_same_unchanged_file(tmp_path, change):
    data = DATA[: 1 << 20]
    (path := tmp_path / "log").write_bytes(data)
    with path.open("r+b", buffering=0) as file:
        rest = log_rests.name_rest(file.fileno(), str(path), 10, len(data) - 10)
        match change:
            case "appended":
                os.pwrite(file.fileno(), b"more", len(data))
            case "replaced":
                path.unlink()
                path.write_bytes(data)
            case "rewritten":
                file.write(data[::-1])
            case "emptied":
                file.truncate(len(data) // 2)
            case "gone":
                path.unlink()
        assert gives(log_rests.read_rest(rest), data[10:-10] * (change in ("none", "appended")))
