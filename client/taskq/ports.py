"""A job's port, on this machine's loopback."""

import errno
import os
import re
import socket
import threading
import time
from contextlib import suppress
from typing import Self

from taskq.connection import Connection
from taskq.streams import open_stream
from taskq_protocol.errors import InvalidInput, Refused, TaskqError
from taskq_protocol.host.tcp_table import may_be_a_stranger
from taskq_protocol.messages.jobs import JobInfo
from taskq_protocol.messages.requests import ListNodes, NodeList, ShowJob
from taskq_protocol.messages.streams import Connect, Connected
from taskq_protocol.values.lookalikes import plain
from taskq_protocol.wire.splicing import splice
from taskq_protocol.wire.streams import Stream

_HOST = "127.0.0.1"
_LAST_PORT = 65535


def parse_ports(text: str) -> tuple[int | None, int]:
    """The local port, if there is one, and the job's."""
    found = re.fullmatch(r"(?:(\d{1,5}):)?(\d{1,5})", plain(text).strip(), re.ASCII)
    if not found or not int(found[2]) or max(map(int, found.groups("0"))) > _LAST_PORT:
        raise InvalidInput(
            f"{text!r} is not a port", f"write 8888 or LOCAL:8888, with numbers up to {_LAST_PORT}"
        )
    return None if found[1] is None else int(found[1]), int(found[2])


class ForwardedPort:
    """Until it is closed, each connection to `port` here gets a stream to the job's."""

    def __init__(
        self,
        connection: Connection,
        id: str,
        rank: int,
        ports: tuple[int | None, int],
    ) -> None:
        self._connection, self._id, self._rank = connection, id, rank
        local, self.remote_port = ports
        self._streams: set[Stream] = set()
        self._last_complaint: str | None = None
        self._is_closed = False
        with self._open():  # which is refused now, if it ever will be
            pass
        self._door = _listen(self._sparing_jobs(local), self.remote_port)
        self.port: int = self._door.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._is_closed = True
        with self._door, suppress(OSError):
            self._door.shutdown(socket.SHUT_RDWR)
        for stream in self._streams.copy():
            stream.abort()

    def _open(self) -> Stream:
        return open_stream(self._connection, self._id, self._rank, "port")

    def _sparing_jobs(self, local: int | None) -> int | None:
        """On a node, the job's own number is left free: its server may have yet to take it."""
        if local not in (None, self.remote_port):
            return local
        nodes = self._connection.call(ListNodes(), NodeList).nodes
        here = {node.name for node in nodes if node.here}
        if local is None:
            return 0 if here else None
        attempts = self._connection.call(ShowJob(self._id), JobInfo).attempts
        if attempts and attempts[-1].placements[self._rank].node in here:
            raise Refused(
                f"job {self._id} runs on this machine, and needs port {local} itself",
                "give another local port, or none",
            )
        return local

    def _accept(self) -> None:
        while not self._is_closed:
            try:
                caller, _ = self._door.accept()
                threading.Thread(target=self._serve, args=[caller], daemon=True).start()
            except OSError:
                time.sleep(0.1)  # for descriptors to come free

    def _serve(self, caller: socket.socket) -> None:
        try:
            with caller:
                if may_be_a_stranger(caller, trusted=(os.geteuid(), 0)):
                    raise Refused("refused a connection that may be another user's")
                caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._carry(caller)
        except TaskqError as error:
            if error.message != self._last_complaint and not self._is_closed:
                self._connection.notify(str(error))
            self._last_complaint = error.message
        except OSError:
            pass  # the caller has gone

    def _carry(self, caller: socket.socket) -> None:
        with self._open() as stream:
            self._streams.add(stream)
            try:
                if not self._is_closed:
                    stream.send(Connect(self.remote_port))
                    stream.expect(Connected)
                    self._last_complaint = None
                    splice(stream, caller)
            finally:
                self._streams.discard(stream)


def _listen(local: int | None, remote: int) -> socket.socket:
    """Without a `local` port: the job's own number if that is free here, and otherwise any."""
    if local is None:
        with suppress(OSError):
            return socket.create_server((_HOST, remote))
    try:
        return socket.create_server((_HOST, local or 0))
    except OSError as error:
        why = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise Refused(f"cannot listen on port {local}: {why}", "give another, or none") from None
