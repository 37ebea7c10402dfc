"""Holding the job's end of an `srun`'s tether, so that its lead never sees a stream break."""

import socket
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from threading import Thread

from taskq_protocol.errors import StreamBroken
from taskq_protocol.host.peers import is_own_user
from taskq_protocol.messages.streams import PASS_SECONDS
from taskq_protocol.wire.steps import LOCAL, socket_name
from taskq_protocol.wire.streams import Stream
from taskq_protocol.wire.tether import AWAY_SECONDS, Tether, Tied


def hold(steward: socket.socket, stream: Stream, key: str) -> None:
    """Until the step is over, or srun has stayed away. Later streams come by `call_here(key)`."""
    later: SimpleQueue[Stream] = SimpleQueue()
    door = socket.socket(socket.AF_UNIX)
    door.bind(socket_name(key, first=True))
    door.listen()
    Thread(target=_admit, args=[door, stream, later], daemon=True).start()
    tether = Tether(steward)
    with suppress(Empty):
        while True:
            with closing(stream), suppress(StreamBroken):
                stream.send(Tied())
                if tether.carry(stream):
                    return
            stream = later.get(timeout=AWAY_SECONDS)
    steward.shutdown(socket.SHUT_RDWR)


def _admit(door: socket.socket, latest: Stream, later: SimpleQueue[Stream]) -> None:
    while True:
        caller, _ = door.accept()
        caller.settimeout(PASS_SECONDS)
        with suppress(StreamBroken):
            if is_own_user(caller):
                stream = Stream(caller, LOCAL)
                latest.abort()  # srun may know of a break long before this end does
                later.put(latest := stream)
                continue
        caller.close()
