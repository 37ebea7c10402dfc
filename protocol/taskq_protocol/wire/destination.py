"""Which broker a daemon's connections go to. They all move together, to whichever leads."""

import logging
import time
from collections.abc import Callable
from typing import Literal

import zmq

from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire import names
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.loop import Callback, Loop, Timer
from taskq_protocol.wire.search import Found, Search

log = logging.getLogger(__name__)

# A broker that is only quiet may be busy, so it is left only for its successor.
Contact = Literal["good", "quiet", "none"]

_WATCH_SECONDS = 0.5
_STEP_SECONDS = 0.1
_SETTLE_SECONDS = 1.0
_LOYAL_SECONDS = 5.0  # a leader may answer at several addresses, and one will do


class Destination:
    """The socket `local`, or with `bearings`, any head that they name."""

    def __init__(self, loop: Loop, bearings: Bearings | None, local: str | None = None) -> None:
        self.bearings, self._loop, self._local = bearings, loop, local
        self.contact: Callable[[], Contact] = lambda: "quiet"
        self.on_move: list[Callback] = []
        self.on_heads: Callback = lambda: None
        self.has_heads = bool(bearings and bearings.has_heads)
        self._search: Search | None = None
        self._timer: Timer | None = None
        self._settled_at = self._loyal_until = 0.0
        self._heads = Heads()  # as the broker that it goes to has them
        choices = self._choices
        self._address = local or (choices[0] if len(choices) == 1 else None)
        self.reached = self._address  # None until a search has found one
        self._is_by_name = self.tcp_address is not None
        self._watch()

    def __str__(self) -> str:
        return " or ".join(self._choices)

    @property
    def tcp_address(self) -> str | None:
        return None if self.reached == self._local else self.reached

    def learn(self, heads: Heads) -> bool:
        """The word of the broker that it goes to. False if that one has been succeeded."""
        at = None if self._address == self._local else self._address
        if self.bearings and not self.bearings.learn(heads, at):
            return False
        self._heads, self.has_heads = heads, bool(heads.addresses)
        self.on_heads()
        self._watch()
        return True

    def hint(self, addresses: tuple[str, ...]) -> None:
        """The broker that it goes to stands by."""
        if self.bearings:
            self.bearings.hint(addresses)
        self.has_heads = True
        self.on_heads()
        self._watch()

    def take(self, bearings: Bearings) -> None:
        known = self.bearings
        self.bearings, self.has_heads = bearings, bearings.has_heads
        self._end_search()
        if known and _key(known) != _key(bearings) and self.tcp_address:
            self._follow()
        self._watch()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._end_search()

    @property
    def _choices(self) -> tuple[str, ...]:
        return (*filter(None, [self._local]), *(self.bearings.addresses if self.bearings else ()))

    def _watch(self, seconds: float = 0.0) -> None:
        if not self._timer and self.bearings and self._choices != (self.reached,):
            self._timer = self._loop.later(seconds, self._tend)

    def _tend(self) -> None:
        self._timer = None
        self._go_by_numbers()
        contact = self.contact() if self._address else "none"
        if contact == "good" or not self.bearings:
            self._end_search()
        elif time.monotonic() >= self._settled_at:
            also = filter(None, [self._local])
            self._search = self._search or Search(self.bearings, also=also)
            try:
                found = self._search.step(but=self._address if contact == "quiet" else None)
            except zmq.ZMQError:  # out of descriptors, for now
                found = None
            if found and self._is_better(found, contact):
                self._move(found)
        self._watch(_STEP_SECONDS if self._search else _WATCH_SECONDS)

    def _is_better(self, found: Found, contact: Contact) -> bool:
        if found.heads and found.heads.follows(self._heads):
            return True
        if found.reached == self.reached:
            self._loyal_until = time.monotonic() + _LOYAL_SECONDS
        return contact == "none" and time.monotonic() >= self._loyal_until

    def _go_by_numbers(self) -> None:
        """Now that there are other heads, which ZeroMQ would neglect while it looks a name up."""
        if not self._is_by_name or not self._address:
            return
        if not (numbers := names.in_numbers(self._address)):
            names.look_up(self._address)
            return
        self._is_by_name = False
        if numbers != self.reached:
            self.reached = numbers
            self._follow()

    def _move(self, found: Found) -> None:
        self._end_search()
        self._address, self.reached = found.address, found.reached
        self._is_by_name, self._settled_at = False, time.monotonic() + _SETTLE_SECONDS
        if found.heads:
            self.learn(found.heads)
        if found.heads and found.heads.term:
            log.info("the leader is at %s, in term %d", found.address, found.heads.term)
        self._follow()

    def _follow(self) -> None:
        for follow in list(self.on_move):
            follow()

    def _end_search(self) -> None:
        if self._search:
            self._search.close()
        self._search = None


def _key(bearings: Bearings) -> tuple[str, str]:
    return bearings.credentials.broker_key, bearings.credentials.keys.public
