"""Clients that read the ledger's events, and those that wait for the next."""

from collections import Counter
from typing import NamedTuple

from taskq_broker.core.cluster import Cluster
from taskq_broker.core.revoked_users import is_revoked
from taskq_broker.ledger.errors import FAILURES
from taskq_broker.ledger.store import Ledger
from taskq_broker.server.calls import OpenCall, Recipient
from taskq_broker.server.views.events import event_view
from taskq_protocol import limits
from taskq_protocol.errors import NotReady, Refused
from taskq_protocol.messages.history import EventPage
from taskq_protocol.messages.requests import ReadEvents

_PAGE_EVENTS = 500


class _Reader(NamedTuple):
    call: OpenCall
    cursor: int
    deadline: float


class History:
    """A connection waits with one call at a time: its next takes the place of the last."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._readers: dict[Recipient, _Reader] = {}
        self._counts: Counter[str] = Counter()

    @property
    def next_deadline(self) -> float:
        return min((each.deadline for each in self._readers.values()), default=float("inf"))

    def read(self, cluster: Cluster, call: OpenCall, request: ReadEvents) -> None:
        self._remove(call.recipient)
        latest = self._ledger.last_id("events")
        cursor = self._start(cluster, request, latest)
        if cursor == latest and request.seconds:
            self._add(_Reader(call, cursor, cluster.now.monotonic + request.seconds))
            return
        found = list(self._ledger.owned_events(cursor, _PAGE_EVENTS))
        views = (event_view(cluster, call.caller, stored, owner) for stored, owner in found)
        cursor = found[-1][0].cursor if found else latest
        call.answer(EventPage(events=list(filter(None, views)), cursor=cursor, latest=latest))

    def wake(self, cluster: Cluster) -> None:
        """They are only told that there is more, and ask for it in their users' share of time."""
        if not self._readers:
            return
        try:
            latest = self._ledger.last_id("events")
        except FAILURES:  # each is refused when it next asks
            latest = None
        for call, cursor, deadline in list(self._readers.values()):
            if latest != cursor or cluster.now.monotonic >= deadline:
                self._remove(call.recipient)
                if not is_revoked(cluster, call.caller):
                    call.answer(EventPage(cursor=cursor, latest=latest or cursor))

    def _start(self, cluster: Cluster, request: ReadEvents, latest: int) -> int:
        if request.after is None and request.since is not None:
            return self._ledger.cursor_at(request.since - cluster.clock.skew)
        if request.after is None:
            return latest
        if request.after > latest:
            raise Refused(
                f"there has been no event {request.after}; the latest is {latest}",
                "a cursor is good only for the broker that gave it, and an age needs a unit: 30m",
            )
        return request.after

    def _add(self, reader: _Reader) -> None:
        user = reader.call.caller.user
        if self._counts[user] >= limits.FOLLOWERS_A_USER:
            raise NotReady(f"a user may follow events {limits.FOLLOWERS_A_USER} times at once")
        self._counts[user] += 1
        self._readers[reader.call.recipient] = reader

    def _remove(self, recipient: Recipient) -> None:
        if reader := self._readers.pop(recipient, None):
            self._counts[reader.call.caller.user] -= 1
