"""Asking all heads at once which of them leads, so that none that is frozen delays the rest.

Each has a socket of its own, since one that is connected to several takes turns between them.
"""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import zmq

from taskq_protocol.messages.whereabouts import Heads, StandingBy, WhoLeads
from taskq_protocol.wire import codec, names
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.dealer import Dealer

WHO_LEADS = codec.encode(WhoLeads())
whereabouts = codec.Decoder[Heads | StandingBy](Heads | StandingBy)

_ASK_SECONDS = 2.0  # and on each new connection, which is how a broker begins to lead
_RENEW_SECONDS = 5.0  # a silent connection may be to a machine that has since restarted
_LOOK_UP_SECONDS = 1.0
_GLANCE_SECONDS = 0.05


class Found(NamedTuple):
    address: str
    reached: str  # the same, in numbers
    heads: Heads | None  # None if it refuses the key, which only a leader does


class Search:
    """For `head_start` seconds it asks only the likeliest head, unless that one stands by."""

    def __init__(
        self, bearings: Bearings, *, also: Iterable[str] = (), head_start: float = 0.0
    ) -> None:
        self._bearings, self._also = bearings, tuple(also)
        self._probes: dict[str, _Probe] = {}
        self._began = time.monotonic()
        self._widen_at = self._began + head_start

    def step(self, but: str | None = None) -> Found | None:
        """Never blocks. A leader that has been succeeded is passed over, and `but` is not asked."""
        now, bearings = time.monotonic(), self._bearings
        wanted = [each for each in (*self._also, *bearings.addresses) if each != but]
        for address in self._probes.keys() - wanted:
            self._probes.pop(address).close()
        found = []
        for address in wanted if now >= self._widen_at else wanted[:1]:
            probe = self._probes.setdefault(address, _Probe(address))
            match probe.step(bearings, now):
                case StandingBy(addresses):
                    bearings.hint(addresses)
                    self._widen_at = now
                case Found(heads=heads) as one if not (heads and heads.is_behind(bearings.heads)):
                    found.append(one)
        return max(found, key=lambda it: it.heads.term if it.heads else -1, default=None)

    def pause(self, seconds: float) -> None:
        """For at most so long, until another step is worth taking."""
        age = time.monotonic() - self._began
        seconds = min(seconds, _GLANCE_SECONDS, age / 4)  # most names are looked up at once
        awaited = [
            (probe.dealer.socket, zmq.POLLIN if probe.has_asked else zmq.POLLOUT)
            for probe in self._probes.values()
            if probe.dealer
        ]
        if awaited:
            zmq.zmq_poll(awaited, max(0, math.ceil(seconds * 1000)))
        else:
            time.sleep(max(0.0, seconds))

    def take(self, found: Found) -> Dealer | None:
        """Its connection, unless that was refused. Answers to WhoLeads may yet come on it."""
        return self._probes.pop(found.address).dealer

    def close(self) -> None:
        while self._probes:
            self._probes.popitem()[1].close()


class _Probe:
    def __init__(self, address: str) -> None:
        self.dealer: Dealer | None = None
        self.has_asked = False
        self._address = self._reached = address
        self._next_look_up = self._next_question = self._heard_at = 0.0

    def step(self, bearings: Bearings, now: float) -> Found | StandingBy | None:
        if not (dealer := self.dealer or self._connect(bearings, now)):
            return None
        events = dealer.events()
        if zmq.EVENT_HANDSHAKE_SUCCEEDED in events:
            self._next_question = now
        if zmq.EVENT_HANDSHAKE_FAILED_AUTH in events:
            self.close()
            self._next_question = now + _RENEW_SECONDS
            return Found(self._address, self._reached, None)
        answer: Heads | StandingBy | None = None
        while data := dealer.receive(0):
            try:
                answer, self._heard_at = whereabouts.decode(data), now
            except codec.Malformed:  # a refusal, from a broker that has no room for us
                continue
        if now - self._heard_at > _RENEW_SECONDS:
            self.close()
        elif now >= self._next_question:
            self.has_asked = dealer.send(WHO_LEADS)
            self._next_question = now + _ASK_SECONDS * self.has_asked
        return Found(self._address, self._reached, answer) if isinstance(answer, Heads) else answer

    def close(self) -> None:
        if self.dealer:
            self.dealer.close()
        self.dealer, self.has_asked, self._next_question = None, False, 0.0

    def _connect(self, bearings: Bearings, now: float) -> Dealer | None:
        if now < self._next_question:
            return None
        if now >= self._next_look_up:
            self._next_look_up = now + _LOOK_UP_SECONDS
            names.look_up(self._address)
        if reached := names.in_numbers(self._address):
            credentials = bearings.credentials if reached.startswith("tcp://") else None
            self.dealer = Dealer(reached, credentials, events=zmq.EVENT_HANDSHAKE_SUCCEEDED)
            self._reached, self._heard_at = reached, now
        return self.dealer
