"""The broker's TCP socket. It speaks only CURVE, and only to keys that it knows."""

import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import zmq

from taskq_protocol.errors import ConfigError
from taskq_protocol.wire.connections import Identify
from taskq_protocol.wire.curve import DESCRIPTORS_A_CONNECTION, CurveConnection
from taskq_protocol.wire.dealer import Socket, new_socket
from taskq_protocol.wire.keys import KeyPair
from taskq_protocol.wire.listener import Listener
from taskq_protocol.wire.sockets import parse_tcp

log = logging.getLogger(__name__)

_ZAP_ENFORCE_DOMAIN = 93
_ZAP = "inproc://zeromq.zap.01"
_QUIET_SECONDS = 60.0
_EVERYWHERE = ("*", "0.0.0.0", "[::]")
# Connections inherit these. A peer whose machine or network went away is noticed in 25 seconds.
_OPTIONS = (
    (socket.SOL_SOCKET, socket.SO_REUSEADDR, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 10),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 25_000),
)


class CurveListener(Listener):
    """Call `answer_handshakes` when `zap` is readable, and `collect` when `router` is."""

    def __init__(self, address: str, keys: KeyPair, identify: Identify, descriptors: int) -> None:
        host, port = parse_tcp(address)
        try:
            self.bound = f"tcp://{(interface := _interface(host))}:{port}"
            bound = _bind(interface, port)
        except OSError as error:
            raise ConfigError(
                f"cannot listen on {address}: {error.strerror}",
                "give a free port, and a name or address of this machine",
            ) from None
        self.public_address = public_address(address)
        super().__init__(bound, identify, descriptors // DESCRIPTORS_A_CONNECTION)

        # Without a ZAP handler any key would enter.
        self.zap = new_socket(zmq.REP)
        self.zap.bind(_ZAP)
        self._complain_after = 0.0
        self.router = router = new_socket(zmq.ROUTER)
        router.sndhwm = router.rcvhwm = 0  # the connections bound these, in bytes
        router.reconnect_ivl = -1
        router.curve_server = True
        router.curve_secretkey = bytes.fromhex(keys.secret)
        router.setsockopt(_ZAP_ENFORCE_DOMAIN, 1)

    def answer_handshakes(self, admits: Callable[[str], bool]) -> None:
        for version, id, domain, _, _, mechanism, *rest in _waiting(self.zap):
            key = rest[0].hex() if mechanism == b"CURVE" and rest else ""
            connection = self._commons.connections.get(domain)
            if connection and admits(key):
                connection.admit(key)
                self.zap.send_multipart([version, id, b"200", b"", b"", b""])
                continue
            if connection and time.monotonic() > self._complain_after:
                self._complain_after = time.monotonic() + _QUIET_SECONDS
                log.warning("refused an unknown, expired or revoked key from %s", connection.origin)
            self.zap.send_multipart([version, id, b"400", b"", b"", b""])

    def collect(self) -> None:
        for id, *parts in _waiting(self.router):
            if isinstance(connection := self._commons.connections.get(id), CurveConnection):
                connection.on_opened(parts)

    def close(self) -> None:
        super().close()
        self.router.close()
        self.zap.unbind(_ZAP)  # closing frees it only later, and a standby that leads needs it now
        self.zap.close()

    def _greet(self, accepted: socket.socket, origin: Any) -> None:
        CurveConnection(self._commons, accepted, origin[0], self.router)


def public_address(listen: str) -> str:
    """Where other machines reach a broker that listens there."""
    host, port = parse_tcp(listen)
    return f"tcp://{socket.getfqdn() if host in _EVERYWHERE else host}:{port}"


def _waiting(source: Socket) -> Iterator[list[bytes]]:
    with suppress(zmq.Again):
        while True:
            yield source.recv_multipart(zmq.NOBLOCK)


def _bind(interface: str, port: int) -> socket.socket:
    is_ipv6 = interface.startswith("[")
    bound = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    for option in _OPTIONS:
        bound.setsockopt(*option)
    if is_ipv6:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    bound.bind((interface.strip("[*]"), port))
    bound.listen()  # here, since it is what fails if another socket has bound the port as well
    return bound


def _interface(host: str) -> str:
    if host in _EVERYWHERE or host.startswith("["):
        return host
    address = socket.gethostbyname(host)
    # Debian gives a machine's own name the address 127.0.1.1, which no other node could reach.
    if address == "127.0.1.1" and not _is_address(host):
        return "0.0.0.0"
    return address


def _is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False
