"""Telling a stream's peer that has gone from one that only does not read."""

import ctypes
import socket
import struct
from contextlib import suppress

import pytest

from taskq_protocol.wire.sockets import has_gone_silent, tune_for_stream
from tests.harness import eventually
from tests.harness.requirements import require

SO_ATTACH_FILTER, BPF_RET = 26, 6


@pytest.fixture
def ends():
    with socket.create_server(("127.0.0.1", 0)) as door:
        ours, (theirs, _) = socket.create_connection(door.getsockname()), door.accept()
    with ours, theirs:
        tune_for_stream(ours)
        yield ours, theirs


def drop_all_packets_to(end):
    program = ctypes.create_string_buffer(struct.pack("HBBI", BPF_RET, 0, 0, 0))
    pointer = struct.pack("HP", 1, ctypes.addressof(program))
    try:
        end.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, pointer)
    except PermissionError:
        require(False, "root, on this kernel, to filter a TCP socket")


def probes_so_far(end):
    return end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 5)[4]  # tcpi_backoff


def test_peer_that_acknowledges_nothing_is_silent(ends):
    ours, theirs = ends
    drop_all_packets_to(theirs)
    assert not has_gone_silent(ours, for_ms=0)
    ours.send(b"anyone there?")
    eventually(lambda: has_gone_silent(ours, for_ms=1000))
    assert not has_gone_silent(ours, for_ms=3_600_000)


def test_reader_that_stalls_is_not(ends):
    ours, _ = ends

    def has_long_been_full():
        with suppress(BlockingIOError):
            ours.send(bytes(1 << 20), socket.MSG_DONTWAIT)
        assert not has_gone_silent(ours, for_ms=0)
        return probes_so_far(ours) >= 3

    eventually(has_long_been_full)
