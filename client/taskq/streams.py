"""Opening a stream to a node of a job, or to the store of uploads."""

import os
import threading
import time
from contextlib import closing, suppress

from taskq.connection import Connection
from taskq.discovery import Route
from taskq_protocol.errors import TaskqError
from taskq_protocol.messages.streams import OpenStream, Pass, Purpose
from taskq_protocol.messages.whereabouts import Heads, ShowHeads
from taskq_protocol.wire.streams import Stream

_LOOK_SECONDS = 2.0
_PATIENCE_SECONDS = 30.0

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
_watched: dict[tuple[int, Route], dict[Stream, int]] = {}  # by process; each with its term


def open_stream(connection: Connection, id: str, rank: int, purpose: Purpose) -> Stream:
    return join(connection, connection.call(OpenStream(id=id, rank=rank, purpose=purpose), Pass))


def join(connection: Connection, admitted: Pass) -> Stream:
    route = connection.route
    stream = Stream.join(route.broker_address, admitted)
    if admitted.term:
        with _lock:
            if (key := (os.getpid(), route)) not in _watched:
                _watched[key] = {}
                threading.Thread(target=_break_with_their_term, args=[route], daemon=True).start()
            _watched[key][stream] = admitted.term
    return stream


def _break_with_their_term(route: Route) -> None:
    """A head that is cut off cannot say that its streams are over, and TCP would take minutes."""
    key = os.getpid(), route
    with closing(Connection(route, timeout=_PATIENCE_SECONDS, notify=lambda _: None)) as connection:
        while True:
            time.sleep(_LOOK_SECONDS)
            with _lock:
                streams = {it: term for it, term in _watched.pop(key).items() if it.fileno() >= 0}
                if not streams:
                    return
                _watched[key] = streams.copy()
            with suppress(TaskqError):
                current = connection.call(ShowHeads(), Heads).term
                for stream in (it for it, term in streams.items() if term != current):
                    stream.abort()
