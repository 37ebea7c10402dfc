"""One end of a stream. libsodium seals it from end to end, so the head only moves its bytes.

Everything here blocks, and that is the flow control. One thread may read while others write.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from taskq_protocol.errors import StreamBroken, TaskqError
from taskq_protocol.messages.refusals import Refusal
from taskq_protocol.messages.streams import PASS_SECONDS, Pass
from taskq_protocol.wire import codec, zmtp
from taskq_protocol.wire.sockets import (
    STREAM_SILENCE_MS,
    has_gone_silent,
    ipc_address,
    parse_tcp,
    tune_for_stream,
)

T = TypeVar("T")

PIECE_BYTES = 64 << 10  # malloc gives larger ones back to the kernel, and each then faults anew
MESSAGE_BYTES = 8 << 20

_BYTES = sodium.crypto_secretstream_xchacha20poly1305_TAG_MESSAGE
_MESSAGE = sodium.crypto_secretstream_xchacha20poly1305_TAG_PUSH
_END = sodium.crypto_secretstream_xchacha20poly1305_TAG_FINAL
_HEADER_BYTES = sodium.crypto_secretstream_xchacha20poly1305_HEADERBYTES
_SEAL_BYTES = sodium.crypto_secretstream_xchacha20poly1305_ABYTES
_SIZE_BYTES = 4
_PARTING_SECONDS = 10.0
_LOOK_SECONDS = 2.0


class Stream:
    """Pieces of bytes and typed messages, in order, and then an end that cannot be forged.

    Leaving its `with` block ends it, and tells the other end of any TaskqError.
    """

    def __init__(self, connected: socket.socket, admitted: Pass) -> None:
        self._socket, self._turn = connected, threading.Lock()
        self._has_ended = self._has_heard_the_end = False
        self._sealing = sodium.crypto_secretstream_xchacha20poly1305_state()
        self._opening = sodium.crypto_secretstream_xchacha20poly1305_state()
        with _breaking():
            connected.sendall(
                sodium.crypto_secretstream_xchacha20poly1305_init_push(
                    self._sealing, admitted.sending_key
                )
            )
            sodium.crypto_secretstream_xchacha20poly1305_init_pull(
                self._opening, _read(connected, _HEADER_BYTES), admitted.receiving_key
            )
        connected.settimeout(None)

    @classmethod
    def join(cls, address: str, admitted: Pass) -> Self:
        """At the broker's TCP address, or the path of its socket. Waits for the other end."""
        address, knock = admitted.via or address, zmtp.knock(admitted.number)
        with _breaking(f"cannot open a stream through {address}"):
            connected = _connect(address)
            try:
                connected.sendall(knock)
                heard = _read(connected, len(knock))
                while heard != knock:  # the broker greets all alike, before it has read a byte
                    heard = heard[1:] + _read(connected, 1)
                return cls(connected, admitted)
            except BaseException:
                connected.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is None or (isinstance(error, TaskqError) and not isinstance(error, StreamBroken)):
            with suppress(StreamBroken, OSError):
                self.end(error)
                self._await_parting()
        self.close()

    def fileno(self) -> int:
        """Readable when a piece, a message or the end has begun to arrive."""
        return self._socket.fileno()

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), PIECE_BYTES):
            self._put(data[start : start + PIECE_BYTES], _BYTES)

    def send(self, message: object) -> None:
        if len(packed := codec.pack(message)) > MESSAGE_BYTES:
            raise ValueError(f"a message of {len(packed)} bytes")
        self._put(packed, _MESSAGE)

    def end(self, error: TaskqError | None = None) -> None:
        """Nothing more will be written. The other end's `receive` raises `error`."""
        if not self._has_ended:
            self._has_ended = True
            self._put(codec.pack(Refusal.of(error)) if error else b"", _END)

    def receive(self, kind: Any = None) -> Any:
        """The next piece of bytes or message of `kind`, which may be a union. None at the end."""
        if self._has_heard_the_end:
            return None
        with _breaking():
            size = int.from_bytes(_read(self._socket, _SIZE_BYTES))
            if not _SEAL_BYTES <= size <= MESSAGE_BYTES + _SEAL_BYTES:
                raise CryptoError
            data, tag = sodium.crypto_secretstream_xchacha20poly1305_pull(
                self._opening, _read(self._socket, size)
            )
        if tag == _END:
            self._has_heard_the_end = True
            if data:
                raise codec.unpack(data, Refusal).error()
            return None
        return data if tag == _BYTES else codec.unpack(data, kind)

    def expect(self, kind: type[T]) -> T:
        if not isinstance(message := self.receive(kind), kind):
            raise StreamBroken("the other end of the stream did not answer")
        return message

    def pieces(self) -> Iterator[bytes]:
        """Until the end."""
        return iter(self.receive, None)

    def expect_a_reader(self) -> None:
        """The other end never stalls, so a link that takes nothing for as long is broken."""
        if self._socket.family != socket.AF_UNIX:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STREAM_SILENCE_MS)

    def limit_waits(self, seconds: float) -> None:
        """A call that gets nowhere for so long raises StreamBroken."""
        self._socket.settimeout(seconds)

    def abort_once_silent(self) -> None:
        """For a thread of its own, at an end that may be sending when its link goes."""
        with suppress(OSError):  # it has been closed
            while not has_gone_silent(self._socket):
                time.sleep(_LOOK_SECONDS)
            self.abort()

    def abort(self) -> None:
        """From any thread: calls that are blocked raise StreamBroken, at both ends."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.abort()
        self._socket.close()

    def _put(self, data: bytes, tag: int) -> None:
        with self._turn, _breaking():
            sealed = sodium.crypto_secretstream_xchacha20poly1305_push(
                self._sealing, data, None, tag
            )
            self._socket.sendall(len(sealed).to_bytes(_SIZE_BYTES) + sealed, socket.MSG_NOSIGNAL)

    def _await_parting(self) -> None:
        """Closing with bytes unread resets the connection, which can drop our last words."""
        self._socket.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _PARTING_SECONDS
        while not self._has_heard_the_end and (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(left)
            if not self._socket.recv(PIECE_BYTES):
                return


def _connect(address: str) -> socket.socket:
    if address.startswith("tcp://"):
        host, port = parse_tcp(address)
        connected = socket.create_connection((host.strip("[]"), port), PASS_SECONDS)
        tune_for_stream(connected)
        return connected
    with socket.socket(socket.AF_UNIX) as connected:
        connected.connect(ipc_address(Path(address)).removeprefix("ipc://"))
        connected.settimeout(PASS_SECONDS)
        return connected.dup()


def _read(source: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := source.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data


@contextmanager
def _breaking(what: str = "the stream broke") -> Iterator[None]:
    try:
        yield
    except CryptoError:
        raise StreamBroken(f"{what}: it was changed on its way") from None
    except (EOFError, ConnectionResetError, BrokenPipeError):
        hint = "the network, the broker or the node may have gone, or a key been revoked"
        raise StreamBroken(f"{what}: the connection closed", hint) from None
    except OSError as error:
        raise StreamBroken(f"{what}: {error.strerror or error}") from None
