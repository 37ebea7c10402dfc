"""Passing local users' calls on to the broker, under the names that the kernel gives them."""

import math
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from taskq_protocol import limits
from taskq_protocol.errors import KeyRefused, NotDelivered, NotReady, Refused, TaskqError
from taskq_protocol.messages.administration import USER_NAME
from taskq_protocol.messages.requests import Ping
from taskq_protocol.values.units import format_size
from taskq_protocol.wire import codec
from taskq_protocol.wire.connections import Peer
from taskq_protocol.wire.destination import Destination
from taskq_protocol.wire.frames import (
    ASK_AGAIN,
    Call,
    Forwarded,
    Reply,
    Returned,
    refusal_of_any_call,
)
from taskq_protocol.wire.listener import UnixListener
from taskq_protocol.wire.loop import Loop, Timer
from taskq_protocol.wire.sharing import Party
from taskq_protocol.wire.uplink import Uplink

_CALLS_A_TURN = 256
_WINDOW_BYTES = 2 << 20
_BYTES_A_CALL = 16 << 10  # so that the window also bounds their number
_ASK_AGAIN_SECONDS = 1.0


class Forwarder:
    """It has a connection of its own, so that no flood of calls can delay a heartbeat.

    All users share that, so each may have only so much on its way. The answer to a Ping shows
    that the broker has read whatever went before.
    """

    def __init__(
        self,
        loop: Loop,
        path: Path,
        destination: Destination,
        name_of: Callable[[int], str],
        connections: int | None = None,
    ) -> None:
        self.intercept: Callable[[Peer, bytes], bool] = lambda peer, data: False
        self.undelivered: Callable[[], TaskqError] = lambda: NotDelivered(
            f"this node's agent cannot reach the broker at {destination}"
        )
        self.refused: Callable[[], TaskqError] = lambda: KeyRefused(
            "the broker has revoked this node", "ask an administrator"
        )
        self._loop, self._destination, self._name_of = loop, destination, name_of
        self._listener = UnixListener(path, mode=0o666, connections=connections)
        frames = codec.Decoder[Returned | Reply](Returned | Reply)
        self._uplink = Uplink(loop, destination, frames, tcp_only=True)
        self._uplink.on_connect = self._call_for_repeats
        self._on_its_way: Counter[Party] = Counter()
        self._before_the_ping: Counter[Party] = Counter()
        self._ping: Call | None = None
        self._timer: Timer | None = None
        self._uplink.open(self._on_frame, on_drop=self._start_afresh)
        loop.watch(self._listener.descriptor, self._forward)
        loop.every(_ASK_AGAIN_SECONDS, self._send_ping)

    def reconnect(self) -> None:
        self._uplink.reconnect()
        self._start_afresh()

    def close(self) -> None:
        self._loop.unwatch(self._listener.descriptor)
        self._listener.close()
        self._uplink.close()

    def _call_for_repeats(self) -> None:
        """A new leader knows nothing of the calls that were open."""
        if self._destination.has_heads:
            self._listener.send_to_all(ASK_AGAIN)

    def _forward(self) -> None:
        for peer, call in self._listener.receive(_CALLS_A_TURN):
            if self.intercept(peer, call):
                continue
            if trouble := self._send(peer, call):
                peer.send(refusal_of_any_call(trouble))
            else:
                self._count(peer.party, len(call) + _BYTES_A_CALL)
        self._set_timer()

    def _send(self, peer: Peer, call: bytes) -> TaskqError | None:
        try:
            user = self._name_of(int(peer.credential))
        except OSError as error:
            return NotReady(f"on this node, {error.strerror}")
        if len(call) > limits.MESSAGE_BYTES:  # the broker would drop everyone's connection
            return Refused(f"a request may be at most {format_size(limits.MESSAGE_BYTES)}")
        if not re.match(USER_NAME, user):
            hint = "a name can have letters, digits, spaces and . @ $ \\ + - _"
            return Refused(f"a cluster cannot use the user name {user!r}", hint)
        if self._uplink.send(codec.encode(self._vouched(peer, user, call))):
            return None
        return self.refused() if self._uplink.key_refused else self.undelivered()

    def _vouched(self, peer: Peer, user: str, call: bytes) -> Forwarded:
        forwarded, bearings = Forwarded(peer.connection.id, user, call), self._destination.bearings
        if bearings and (bearings.has_heads or bearings.credentials.leader):
            forwarded.via = self._destination.reached
            forwarded.is_root = peer.credential in (0, os.geteuid())
        return forwarded

    def _count(self, party: Party, size: int) -> None:
        self._on_its_way[party] += size
        if self._on_its_way[party] > _WINDOW_BYTES:
            self._listener.paused.add(party)
        if self._on_its_way[party] > _WINDOW_BYTES // 2 and not self._ping:
            self._ping = Call(os.urandom(8).hex(), Ping())
            self._before_the_ping = self._on_its_way.copy()
            self._send_ping()

    def _send_ping(self) -> None:
        if self._ping:
            self._uplink.send(codec.encode(self._ping))

    def _on_frame(self, frame: Returned | Reply) -> None:
        if isinstance(frame, Returned):
            self._listener.send(frame.ticket, frame.reply)
        elif self._ping and frame.id == self._ping.id:
            left = self._on_its_way - self._before_the_ping
            self._start_afresh()
            for party, size in left.items():
                self._count(party, size)

    def _start_afresh(self) -> None:
        self._ping = None
        self._on_its_way.clear()
        self._listener.paused.clear()
        self._set_timer()

    def _set_timer(self) -> None:
        due = self._listener.next_deadline
        if due < (self._timer.due if self._timer else math.inf):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.later(max(0.0, due - time.monotonic()), self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._forward()
