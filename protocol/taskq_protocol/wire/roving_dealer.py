"""A client's connection over TCP, to whichever broker leads."""

import math
import time
from typing import Self

from taskq_protocol.messages.whereabouts import Heads, StandingBy
from taskq_protocol.wire import codec
from taskq_protocol.wire.bearings import Bearings
from taskq_protocol.wire.dealer import Dealer
from taskq_protocol.wire.frames import ASK_AGAIN
from taskq_protocol.wire.search import WHO_LEADS, Search, whereabouts

_HEAD_START_SECONDS = 0.2
_QUIET_SECONDS = 1.0  # after which the other heads are asked
_FRESH_SECONDS = 5.0  # for so long, what the leader has said of the heads will do
_SLICE_SECONDS = 0.1
_TAGS = Heads.__name__, StandingBy.__name__


class RovingDealer:
    """When it moves with a call unanswered, it receives ASK_AGAIN."""

    def __init__(self, bearings: Bearings) -> None:
        self._bearings = bearings
        self._dealer: Dealer | None = None
        self._search: Search | None = None
        self._quiet_since = math.inf
        self._next_question = 0.0
        self._is_refused = False
        bearings.refresh()
        self._address, *others = bearings.addresses
        self._heads = bearings.heads  # as this connection's broker has them
        self._is_by_name = not others
        if others:
            self._search = Search(bearings, head_start=_HEAD_START_SECONDS)
        else:
            self._dealer = Dealer(self._address, bearings.credentials)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def await_connection(self, seconds: float) -> bool:
        self._bearings.refresh()
        if self._dealer and not self._has_others:
            return self._dealer.await_connection(seconds)
        deadline = time.monotonic() + seconds
        while not (self._dealer and self._dealer.await_connection(0)):
            if (left := deadline - time.monotonic()) <= 0 or self._is_refused:
                return False
            self._seek(left)
        return True

    def send(self, data: bytes) -> bool:
        if self._dealer and self._bearings.heads.follows(self._heads):
            self._leave()  # another connection has found its successor
        if not self._dealer:
            return False
        now = time.monotonic()
        if now >= self._next_question and self._dealer.send(WHO_LEADS):
            self._next_question = now + _FRESH_SECONDS
        if is_sent := self._dealer.send(data):
            self._quiet_since = min(self._quiet_since, now)
        return is_sent

    def receive(self, seconds: float) -> bytes | None:
        deadline = time.monotonic() + seconds
        while True:
            left = deadline - time.monotonic()
            most = min(left, _SLICE_SECONDS) if self._has_others else left
            if self._dealer and (data := self._dealer.receive(most)):
                if codec.tag_of(data) in _TAGS:
                    self._hear(whereabouts.decode(data))
                    continue
                self._quiet_since = math.inf
                self._end_search()
                if self._is_by_name and self._has_others:  # from now on ZeroMQ looks up no name
                    self._leave()
                return data
            is_quiet = time.monotonic() - self._quiet_since > _QUIET_SECONDS
            in_doubt = not self._dealer or (is_quiet and self._has_others)
            if in_doubt and (self._seek(0 if self._dealer else left) or self._is_refused):
                return ASK_AGAIN
            if left <= 0:
                self._bearings.refresh()
                return None

    def is_listened_to(self) -> bool:
        return bool(self._dealer and self._dealer.is_listened_to())

    def key_was_refused(self) -> bool:
        return self._is_refused or bool(self._dealer and self._dealer.key_was_refused())

    def close(self) -> None:
        self._end_search()
        self._leave()

    @property
    def _has_others(self) -> bool:
        return len(self._bearings.addresses) > 1

    def _hear(self, word: Heads | StandingBy) -> None:
        if isinstance(word, StandingBy):
            self._bearings.hint(word.addresses)
            self._leave()
        elif self._bearings.learn(word, self._address):
            self._heads = word
        else:
            self._leave()

    def _seek(self, seconds: float) -> bool:
        """Whether it has moved."""
        self._search = search = self._search or Search(self._bearings)
        is_connected = self._dealer is not None and self._dealer.await_connection(0)
        if not (found := search.step(but=self._address if is_connected else None)):
            search.pause(seconds)
            return False
        if found.heads is None:
            self._leave()
            self._is_refused = True
            return False
        if is_connected and not found.heads.follows(self._heads):  # the same, by another name
            return False
        self._leave()
        self._dealer, self._address, self._heads = search.take(found), found.address, found.heads
        self._bearings.learn(found.heads, found.address)
        self._bearings.reached = found.reached
        self._next_question = time.monotonic() + _FRESH_SECONDS
        self._end_search()
        return True

    def _leave(self) -> None:
        if self._dealer:
            self._dealer.close()
        self._dealer, self._quiet_since, self._is_by_name = None, math.inf, False

    def _end_search(self) -> None:
        if self._search:
            self._search.close()
        self._search = None
