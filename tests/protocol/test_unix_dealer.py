"""Our own DEALER, against ZeroMQ's ROUTER, which older brokers have, and against our listener."""

import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import zmq

from taskq_protocol.wire import zmtp
from taskq_protocol.wire.dealer import new_socket
from taskq_protocol.wire.listener import UnixListener
from taskq_protocol.wire.sockets import LONGEST_FRAME, ipc_address
from taskq_protocol.wire.unix_dealer import UnixDealer
from tests.harness.waiting import PATIENCE, eventually


@pytest.fixture
def path(tmp_path):
    return tmp_path / "broker.sock"


@pytest.fixture
def bare(path):
    """A listening socket that says nothing by itself."""
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(ipc_address(path).removeprefix("ipc://"))
        bound.listen()
        yield bound


def greet(bare, dealer):
    peer, _ = bare.accept()
    peer.sendall(zmtp.greeting(b"NULL") + zmtp.READY)
    assert dealer.await_connection(PATIENCE)
    return peer


@pytest.mark.parametrize("size", [1, 255, 256, 5 << 20])
def test_a_real_router_echoes_messages_of_any_size(path, size):
    message = os.urandom(size)
    with new_socket(zmq.ROUTER) as router, ThreadPoolExecutor() as pool:
        router.rcvtimeo = int(PATIENCE * 1000)
        router.bind(ipc_address(path))
        pool.submit(lambda: router.send_multipart(router.recv_multipart()))
        with UnixDealer(path) as dealer:
            assert dealer.await_connection(PATIENCE)
            assert dealer.send(message)
            assert dealer.receive(PATIENCE) == message


def test_it_waits_for_a_listener_and_then_for_its_successor(path):
    with UnixDealer(path) as dealer:
        for _ in range(2):
            assert not dealer.send(b"lost")
            assert not dealer.is_listened_to()
            with closing(UnixListener(path, mode=0o600)) as listener:
                eventually(lambda: list(listener.receive(1)) or dealer.await_connection(0))
                assert dealer.send(b"hello")
                [(_, data)] = eventually(lambda: list(listener.receive(1)))
                assert data == b"hello"


def test_nothing_is_sent_to_a_daemon_that_is_too_busy_to_greet(path, bare):
    with UnixDealer(path) as dealer:
        assert not dealer.await_connection(0.01)
        assert not dealer.send(b"early")
        assert dealer.is_listened_to()


def test_the_last_words_of_a_peer_that_left_a_message_unread_arrive(path, bare):
    with UnixDealer(path) as dealer:
        with greet(bare, dealer) as peer:
            assert dealer.send(bytes(5 << 20))
            peer.sendall(zmtp.header(2) + b"no")
        assert dealer.receive(PATIENCE) == b"no"


def test_a_frame_over_the_limit_ends_the_connection(path, bare):
    with UnixDealer(path) as dealer, greet(bare, dealer) as peer:
        peer.sendall(zmtp.header(LONGEST_FRAME + 1))
        assert not dealer.send(b"more")


def test_one_that_is_dropped_lets_go_of_its_connection(path, bare):
    UnixDealer(path)
    with bare.accept()[0] as peer:
        peer.settimeout(PATIENCE)
        assert peer.recv(1000).startswith(zmtp.greeting(b"NULL"))
        assert peer.recv(1000) == b""


def test_nothing_follows_a_message_that_was_cut_short(path, bare, monkeypatch):
    def run_out_of_memory(*_):
        raise OSError(errno.ENOBUFS, "no buffer space")

    with UnixDealer(path) as dealer, greet(bare, dealer) as peer:
        dealer.send(bytes(5 << 20))
        with monkeypatch.context() as patch:
            patch.setattr(socket.socket, "send", run_out_of_memory)
            dealer.send(b"more")
        peer.settimeout(PATIENCE)
        while data := peer.recv(1 << 20):
            assert b"repeat" not in data
            dealer.send(b"repeat")
