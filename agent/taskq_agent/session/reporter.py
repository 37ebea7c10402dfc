"""The agent's end of its session with the broker. It has no sockets and no clock of its own."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Protocol

from taskq_agent.executor import Executor
from taskq_agent.session.lineup import Lineup
from taskq_agent.state import Identity
from taskq_protocol.host.systemd import CONNECTED, CONNECTING, STILL_TRYING
from taskq_protocol.messages.attempts import (
    Ask,
    Deliver,
    DropLogs,
    Farewell,
    FetchLog,
    Forget,
    ForgetDelivery,
    Go,
    Launch,
    News,
    Order,
    SendSignal,
    SetTimeLimit,
    Stop,
    Sync,
    TryAgain,
)
from taskq_protocol.messages.whereabouts import Heads
from taskq_protocol.wire import codec
from taskq_protocol.wire.destination import Contact
from taskq_protocol.wire.sessions import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    Hello,
    NewsBatch,
    OrderBatch,
    SequenceGap,
    Session,
    SessionOver,
    Unwelcome,
    Welcome,
)

log = logging.getLogger(__name__)

_HELLO_SECONDS = 1.0
_BATCH_SECONDS = 0.02
_RENEW_SECONDS = 1.0
_QUIET_SECONDS = HEARTBEAT_SECONDS + 1.0

BrokerFrame = Welcome | Unwelcome | OrderBatch | SessionOver


class Transport(Protocol):
    def send(self, data: bytes) -> bool: ...

    def reconnect(self) -> None:
        """Drops the connection, and whatever is queued on it, for a new one."""


class Reporter:
    """Passes orders to an executor and its news to the broker, across any number of sessions."""

    def __init__(
        self,
        identity: Identity,
        executor: Executor,
        transport: Transport,
        new_nonce: Callable[[], str],
    ) -> None:
        self._identity = identity
        self._executor = executor
        self._transport = transport
        self._new_nonce = new_nonce
        self._nonce = new_nonce()
        self._session: Session | None = None
        self._lineup = Lineup(executor, self.tell)
        self._outbox: list[News] = []
        self._sent_at = 0.0
        self._renewals: deque[tuple[int, float]] = deque()  # batches, and when they were sent
        self._next_renewal = 0.0
        self._heard_at: float | None = None
        self._next_send = 0.0
        self._last_complaint: str | None = None
        self.answered = False  # since the last session ended
        self.earlier_farewell: Farewell | None = None
        self._last_token: str | None = None
        self.on_ask: Callable[[Ask], None] = lambda ask: None
        self.on_try_again: Callable[[], None] = lambda: None
        self.on_delivery: Callable[[Deliver | ForgetDelivery], None] = lambda order: None
        self.on_heads: Callable[[Heads], bool] = lambda heads: True  # whether to obey that broker
        self.on_standby: Callable[[tuple[str, ...]], None] = lambda addresses: None

    @property
    def status(self) -> str:
        return CONNECTED if self._session else self._last_complaint or CONNECTING

    def contact(self, now: float) -> Contact:
        if not self.answered or self._heard_at is None:
            return "none"
        return "quiet" if now - self._heard_at > _QUIET_SECONDS else "good"

    def farewell(self) -> Farewell | None:
        """True only if nothing is started afterwards."""
        keys = [each.key for each in self._executor.held()]
        return Farewell(self._last_token, keys) if self._last_token else None

    def tell(self, news: News) -> None:
        """Without a session news is dropped, since the next Sync says it all."""
        self._lineup.note(news)
        if self._session:
            self._outbox.append(news)

    def on_frame(self, frame: BrokerFrame, now: float) -> None:
        session = self._session
        match frame:
            case Welcome() if frame.nonce == self._nonce and not session:
                if self.on_heads(frame.heads):
                    self._open(frame.session, now)
                else:
                    self.complain(f"term {frame.heads.term} is over; {STILL_TRYING}")
            case Unwelcome() if frame.nonce == self._nonce and frame.standing_by:
                self._heard_at, self.answered = now, False
                self.on_standby(frame.standing_by.addresses)
            case Unwelcome() if frame.nonce == self._nonce:
                self._heard_at, self.answered = now, True
                self.complain(f"the broker refuses this node: {frame.why}")
            case SessionOver() if session and frame.session == session.token:
                self.end_session("it ended the session")
            case OrderBatch() if session and frame.session == session.token:
                self._on_orders(session, frame, now)

    def complain(self, why: str) -> None:
        """Logs why there is no session, once."""
        if why != self._last_complaint:
            log.error("%s", why)
        self._last_complaint = why

    def end_session(self, why: str) -> None:
        self.answered = False
        if self._session:
            log.warning("lost the broker: %s; jobs run on", why)
        self._session, self._outbox, self._nonce = None, [], self._new_nonce()
        self._next_send = 0.0

    def flush(self, now: float) -> None:
        """Sends the news, or else a Hello or a heartbeat when one is due."""
        self._lineup.advance(now)
        if self._heard_at is None:
            self._heard_at = now
        elif now - self._heard_at > SILENCE_SECONDS:
            self._heard_at = now
            self.end_session("it is silent")
            self._transport.reconnect()
        if self._session is None:
            name, state_id, _, seat = self._identity
            hello = Hello(name, state_id, self._nonce, seat, answers_roll_calls=True)
            if now >= self._next_send and self._transport.send(codec.encode(hello)):
                self._next_send = now + _HELLO_SECONDS
        elif self._lineup.well_stocked and now - self._sent_at < _BATCH_SECONDS:
            return
        elif self._outbox or now >= self._next_send:
            news, self._outbox = self._outbox, []
            self._sent_at, self._next_send = now, now + HEARTBEAT_SECONDS
            if now >= self._next_renewal:
                self._renewals.append((self._session.sent + 1, now))
                self._next_renewal = now + _RENEW_SECONDS
            if not self._send(self._session, news):
                self.end_session("it does not take messages")

    def _open(self, token: str, now: float) -> None:
        log.info("connected to the broker as %s", self._identity.name)
        self._session, self._heard_at, self._last_complaint = Session(token), now, None
        self.answered, self._next_renewal = True, 0.0
        self._renewals.clear()
        report = self._executor.report()
        held, self._last_token = self._lineup.take_stock(report.cpus), token
        self._outbox = [Sync(self._identity.boot, report, held, self.earlier_farewell)]

    def _on_orders(self, session: Session, batch: OrderBatch, now: float) -> None:
        try:
            if not session.accept(batch.sequence):
                return
        except SequenceGap:
            self.end_session("a message went missing")
            return
        self._heard_at = now
        while self._renewals and self._renewals[0][0] <= batch.heard:
            self._executor.renew_leases(self._renewals.popleft()[1])
        if batch.heads:
            self.on_heads(batch.heads)
        if batch.roll_call:
            self._next_send = 0.0
        for order in batch.orders:
            self._obey(order, now)

    def _obey(self, order: Order, now: float) -> None:
        match order:
            case Launch():
                self._lineup.start(order, now)
            case Go():
                self._executor.go(order.key)
            case Stop():
                self._lineup.stop(order.key, order.grace)
            case SetTimeLimit():
                self._lineup.set_time_limit(order.key, order.time_limit)
            case SendSignal():
                self._executor.send_signal(order)
            case Forget():
                self._executor.forget(order.key)
            case FetchLog():
                self._executor.fetch_log(order)
            case DropLogs() if order.copies:  # one order for both, which older nodes know
                self._executor.drop_copies(order.user, order.copies)
            case DropLogs():
                self._executor.drop_logs(order)
            case TryAgain():
                self.on_try_again()
            case Ask():
                self.on_ask(order)
            case Deliver() | ForgetDelivery():
                self.on_delivery(order)

    def _send(self, session: Session, news: list[News]) -> bool:
        return all(map(self._transport.send, session.pack(NewsBatch, news)))
