"""A tether's two ends, on streams that break."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from hashlib import sha256

from taskq_agent.local.attendants import holding
from taskq_protocol.wire.steps import LOCAL
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.tether import Tether, Tied


def two_streams(pool):
    one, other = socket.socketpair()
    far = pool.submit(Stream, other, LOCAL)
    return Stream(one, LOCAL), far.result()


def test_every_byte_arrives_once_however_often_the_stream_breaks():
    (writer, near), (reader, far) = socket.socketpair(), socket.socketpair()
    tethers, data, heard = (Tether(near), Tether(far)), os.urandom(12 << 20), b""
    with ThreadPoolExecutor(4) as pool, writer, near, reader, far:
        pool.submit(lambda: (writer.sendall(data), writer.close()))
        while True:
            streams = two_streams(pool)
            with closing(streams[0]), closing(streams[1]):
                carrying = pool.map(Tether.carry, tethers, streams)
                heard += (more := reader.recv(1_000_003, socket.MSG_WAITALL))
                streams[0].abort()
                is_over = list(carrying)[1]
            if not more:
                break
    assert is_over
    assert sha256(heard).digest() == sha256(data).digest()


def test_a_step_is_let_go_once_srun_has_stayed_away(monkeypatch):
    monkeypatch.setattr(holding, "AWAY_SECONDS", 0.01)
    lead, held = socket.socketpair()
    with ThreadPoolExecutor(1) as pool, lead:
        near, far = two_streams(pool)
        holder = pool.submit(holding.hold, held, far, os.urandom(16).hex())
        with closing(near):
            near.expect(Tied)
        holder.result()
        assert lead.recv(1) == b""
