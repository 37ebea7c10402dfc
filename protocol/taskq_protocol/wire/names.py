"""Looking heads' names up in threads.

ZeroMQ would do it in the one thread that moves all its bytes, so a name server that is slow
over one head would hold up the connections to the others.
"""

import os
import socket
import threading
from contextlib import suppress

from taskq_protocol.errors import InvalidInput
from taskq_protocol.wire.sockets import parse_tcp

_numbers: dict[str, str] = {}
_lookups: dict[str, threading.Thread] = {}
os.register_at_fork(after_in_child=_lookups.clear)


def look_up(address: str) -> None:
    """Begins to, unless that is under way."""
    if not address.startswith("tcp://"):
        _numbers[address] = address
    elif not ((earlier := _lookups.get(address)) and earlier.is_alive()):
        _lookups[address] = thread = threading.Thread(target=_resolve, args=[address], daemon=True)
        with suppress(RuntimeError):  # no thread is to be had for now
            thread.start()


def in_numbers(address: str) -> str | None:
    """The latest answer, which stands while the name server is down."""
    return _numbers.get(address)


def _resolve(address: str) -> None:
    with suppress(OSError, UnicodeError, InvalidInput):
        host, port = parse_tcp(address)
        number = host if host.startswith("[") else socket.gethostbyname(host)
        _numbers[address] = f"tcp://{number}:{port}"
