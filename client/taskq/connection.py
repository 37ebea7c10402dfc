"""Requests to the broker: ids, time-outs, and trying again across a restart."""

import math
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from taskq.discovery import Route
from taskq.personal import PersonalServer
from taskq.text import note
from taskq_protocol import __version__, limits
from taskq_protocol.errors import (
    BrokerUnavailable,
    InvalidInput,
    KeyRefused,
    NotDelivered,
    NotReady,
    OutcomeUnknown,
    Refused,
)
from taskq_protocol.host.accounts import sudoer
from taskq_protocol.messages import features
from taskq_protocol.messages.requests import (
    BrokerInfo,
    Command,
    LongPoll,
    Ping,
    Query,
    Submit,
)
from taskq_protocol.messages.specs import Conditions
from taskq_protocol.values.units import format_size
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from taskq_protocol.wire.sockets import AnyDealer

T = TypeVar("T")

_RESTART_SECONDS = 5.0
_FIRST_RESEND_SECONDS = 1.0
_SLICE_SECONDS = 0.1
_TELL_AFTER_SECONDS = 2.0
_TELL_EVERY_SECONDS = 60.0
_SMALL_BYTES = 64 << 10

_replies = codec.Decoder[Reply](Reply)


class Connection:
    """Safe across threads and forks: each call in progress has a socket of its own."""

    def __init__(self, route: Route, *, timeout: float, notify: Callable[[str], None]) -> None:
        self.route = route
        self.undoes_stop = True
        self._timeout = timeout
        self.notify = notify
        self._idle: list[AnyDealer] = []
        self._pid = os.getpid()
        self._conditions_met: Conditions | None = None
        self._features: set[str] = set()  # the broker's, once they have been asked for
        self._noted: set[str] = set()
        self._told_at = -math.inf  # of waiting for a leader

    def note_once(self, note: str) -> None:
        if note not in self._noted:
            self._noted.add(note)
            self.notify(note)

    def call(self, request: Command | Query, result: type[T], patience: float | None = None) -> T:
        """Sends `request`, and returns its result or raises its refusal."""
        return self._call(request, result, patience or self._timeout, undo_stop=self.undoes_stop)

    def call_patiently(self, request: Query, result: type[T], deadline: float | None = None) -> T:
        """Like `call`, for a wait that is under way: it outlasts the broker's absence.

        It gives up at `deadline` on the monotonic clock, and leaves a stopped server stopped.
        """
        told = False
        while True:
            try:
                patience = _RESTART_SECONDS
                if deadline is not None:
                    patience = min(patience, max(deadline - time.monotonic(), 1.0))
                return self._call(request, result, patience, undo_stop=False)
            except (BrokerUnavailable, NotReady) as error:
                if deadline is not None and time.monotonic() >= deadline:
                    raise
                if not told and time.monotonic() - self._told_at > _TELL_EVERY_SECONDS:
                    self.notify(f"{error.message}; still waiting")
                told = True
                time.sleep(_SLICE_SECONDS)

    def await_agent(self, server: PersonalServer, seconds: float = _RESTART_SECONDS) -> bool:
        """Of a server just started. Until its agent reports, the broker's news of jobs is old."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            server.check_started()
            with suppress(BrokerUnavailable):
                if self._call(Ping(), BrokerInfo, _FIRST_RESEND_SECONDS, undo_stop=False).nodes_up:
                    return True
            time.sleep(0.01)
        return False

    def prepare_to_submit(self, requests: Sequence[Submit]) -> None:
        """Sees to it that the broker, and a personal server's agent, can do all that these ask."""
        server, conditions = self.route.server, requests[0].spec.conditions
        if server and conditions != self._conditions_met:
            if why := server.restart_if(lambda: self._outdated(server) or server.restriction()):
                self.notify(f"restarted your personal server, which had {why}")
                self.await_agent(server)
            self._conditions_met = conditions
        self.require_features(requests)

    def require(self, feature: str) -> None:
        """For a request that an older broker could not even read."""
        if self._lacking({feature}):
            raise self._too_old(f"has no {feature}")

    def require_features(self, requests: Sequence[features.Checked]) -> None:
        if missing := self._lacking(set().union(*map(features.needed_by_the_broker, requests))):
            raise self._too_old(f"would ignore {features.described(missing)}")

    def close(self) -> None:
        while dealer := self._idle_dealer():
            dealer.close()

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_idle": [], "notify": note}

    def _lacking(self, needed: set[str]) -> set[str]:
        if needed - self._features:
            self._features = set(self.call(Ping(), BrokerInfo).features)
        return needed - self._features

    def _too_old(self, trouble: str) -> Refused:
        hint = "run `taskq server restart`" if self.route.server else "upgrade the broker"
        return Refused(f"the broker is an older taskq, and {trouble}", hint)

    def _outdated(self, server: PersonalServer) -> str | None:
        """As after an upgrade, which leaves the daemons running on the code that they had."""
        if server.pid() is None or server.pid("broker") is None:
            return None
        broker = self._call(Ping(), BrokerInfo, self._timeout, undo_stop=False)
        self._features = set(broker.features)
        is_older = version_order(broker.version) < version_order(__version__)
        lacks_features = self._features < set(features.of_a_broker())
        return "an older taskq" if is_older or lacks_features else None

    def _call(
        self, request: Command | Query, result: type[T], patience: float, *, undo_stop: bool
    ) -> T:
        # One id for every try: a copy that was sent before a refusal came may yet be obeyed.
        # Ids that grow with time keep the broker's index of them compact.
        call = Call(f"{time.time_ns():x}-{os.urandom(8).hex()}", request, sudoer())
        started = time.monotonic()
        while True:
            reply = self._exchange(call, patience, undo_stop)
            if reply.refusal is None:
                return codec.convert(reply.result, result)
            error = reply.refusal.error()
            passing = {NotReady: patience, NotDelivered: min(patience, _RESTART_SECONDS)}
            if isinstance(error, NotDelivered) and self._awaits_a_leader(started):
                passing[NotDelivered] = patience
            if reply.refusal.underway:
                started = time.monotonic()
            elif time.monotonic() - started >= passing.get(type(error), 0):
                raise error
            time.sleep(0.05)

    def _exchange(self, call: Call, patience: float, undo_stop: bool) -> Reply:
        request, data = call.request, _encode(call)
        delay = request.seconds if isinstance(request, LongPoll) else 0.0
        dealer = self._take_dealer(undo_stop)
        try:
            reply, copies = self._send_until_answered(
                dealer, call.id, data, delay, patience, undo_stop
            )
        except BaseException:
            dealer.close()  # drops what is unsent, so that it cannot take effect later
            raise
        if reply is None:
            dealer.close()
            if isinstance(request, Command):
                raise OutcomeUnknown(
                    "the broker did not answer, so the outcome of the request is unknown",
                    "look at `taskq list` before you repeat it",
                )
            if self.route.server and self.route.server.pid() is None:
                raise self._absent()
            raise BrokerUnavailable(f"the broker at {self.route} does not answer")
        if copies == 1:
            self._idle.append(dealer)
        else:
            dealer.close()  # answers to the repeats may still come
        return reply

    def _send_until_answered(
        self,
        dealer: AnyDealer,
        id: str,
        data: bytes,
        delay: float,
        patience: float,
        undo_stop: bool,
    ) -> tuple[Reply | None, int]:
        """Also says how many copies were sent."""
        if not self._send(dealer, data, min(patience, _RESTART_SECONDS), undo_stop):
            rest = patience - _RESTART_SECONDS
            may_come = rest > 0 and (self.route.has_heads or dealer.is_listened_to())
            if not (may_come and self._send(dealer, data, rest, undo_stop)):
                raise self._absent()
        due = time.monotonic() + delay
        deadline, pause, copies = due + patience, _FIRST_RESEND_SECONDS, 1
        while (left := deadline - time.monotonic()) > 0:
            # That a repeat was not delivered says nothing of the copies before it.
            ids = (id, Reply.TO_ANY_CALL) if copies == 1 else (id,)
            reply = _receive(dealer, (*ids, Reply.AGAIN), min(delay + pause, left))
            if reply and reply.id != Reply.AGAIN:
                return reply, copies
            if reply:  # a wait begins anew, and so does the time that it may take
                deadline = max(deadline, time.monotonic() + delay + _FIRST_RESEND_SECONDS)
            elif not (self._awaits_a_leader(due) and len(data) < _SMALL_BYTES):
                pause *= 2
            if not self._send(dealer, data, deadline - time.monotonic(), undo_stop):
                break
            copies += 1
        return None, copies

    def _awaits_a_leader(self, since: float) -> bool:
        """Whether it has for a while, in a cluster where one may come. If so, it says that."""
        now = time.monotonic()
        if now - since < _TELL_AFTER_SECONDS or not self.route.has_heads:
            return False
        if now - self._told_at > _TELL_EVERY_SECONDS:
            self._told_at = now
            self.notify("no answer yet; waiting for the broker, or for another to take over")
        return True

    def _send(self, dealer: AnyDealer, data: bytes, patience: float, undo_stop: bool) -> bool:
        started = time.monotonic()
        deadline = started + patience
        while not dealer.send(data):
            self._awaits_a_leader(started)
            if dealer.key_was_refused():
                raise KeyRefused(
                    f"the broker at {self.route} has revoked your key",
                    "run `taskq login` with a new invitation, or `taskq logout`",
                )
            if time.monotonic() >= deadline:
                return False
            if not dealer.await_connection(_SLICE_SECONDS) and self._start_server(undo_stop):
                deadline = time.monotonic() + patience
        return True

    def _idle_dealer(self) -> AnyDealer | None:
        if self._pid != os.getpid():  # even closing them would disturb the parent
            self._idle, self._pid = [], os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take_dealer(self, undo_stop: bool) -> AnyDealer:
        while dealer := self._idle_dealer():
            if self.route.is_served_by(dealer):
                return dealer
            dealer.close()
        self._start_server(undo_stop)
        try:
            return self.route.connect()
        except OSError as error:
            raise BrokerUnavailable(f"cannot reach {self.route}: {error.strerror}") from None

    def _start_server(self, undo_stop: bool) -> bool:
        server = self.route.server
        if server is None or server.runs_the_caller or (server.was_stopped and not undo_stop):
            return False
        if started := server.start():
            self.notify(server.announcement)
            self.await_agent(server)
        return started

    def _absent(self) -> BrokerUnavailable:
        server = self.route.server
        if server is None:
            return BrokerUnavailable(f"no broker answers at {self.route}", self.route.remedy)
        if server.pid() is None:
            return server.stopped_error()
        return BrokerUnavailable(
            f"the personal server is not working: {server.last_failure() or 'it does not answer'}",
            f"see {server.home.server_log}",
        )


def version_order(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,9}", version)))


def _encode(call: Call) -> bytes:
    try:
        data = codec.encode(call)
    except (UnicodeError, OverflowError, TypeError) as error:
        raise InvalidInput(f"the request cannot be sent: {error}") from None
    if len(data) > limits.MESSAGE_BYTES:
        raise InvalidInput(
            f"the request is {format_size(len(data))}, "
            f"and the limit is {format_size(limits.MESSAGE_BYTES)}",
            "submit it in parts",
        )
    return data


def _receive(dealer: AnyDealer, ids: tuple[str, ...], seconds: float) -> Reply | None:
    deadline = time.monotonic() + seconds
    while data := dealer.receive(deadline - time.monotonic()):
        reply = _replies.decode(data)
        if reply.id in ids:  # others answer a call that was sent twice
            return reply
    return None
