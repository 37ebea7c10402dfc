"""A broker at work: its sockets, the clock and signals."""

import logging
import math
import resource
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, islice
from typing import Protocol

import zmq

from taskq_broker.core.steps import Pace
from taskq_broker.garbage import Collector
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_broker.server.parties import party_of
from taskq_broker.tcp import CurveListener, public_address
from taskq_protocol import __version__
from taskq_protocol.errors import ConfigError, InvalidInput
from taskq_protocol.host import descriptors
from taskq_protocol.host.clock import read_uptime
from taskq_protocol.host.config import Config, load_config
from taskq_protocol.host.daemons import ReloadSignal, mark_managed, take_role
from taskq_protocol.host.home import Home
from taskq_protocol.host.systemd import Notifier
from taskq_protocol.wire.listener import Listener, UnixListener
from taskq_protocol.wire.sharing import Party
from taskq_protocol.wire.sockets import parse_tcp

log = logging.getLogger(__name__)

_MESSAGES_A_ROUND = 256
# After a round that takes longer than the first, large messages get as long, up to the second.
_SHORT_ROUND_SECONDS = 0.002
_MOVING_SECONDS = 0.1
# Heartbeats are taken as they come, but answered together, in rounds that are so far apart.
_GATHERING_SECONDS = 0.1


class Leadership(Protocol):
    """The right to serve, where other brokers wait for it."""

    def confirm(self) -> None:
        """Before anything is sent. It returns only if the right still holds."""

    def between_rounds(self) -> None: ...


class Process:
    """The one broker of `home`, from before it has a ledger."""

    def __init__(self, home: Home, listen: str | None, *, personal: bool = False) -> None:
        self.home, self.listen, self._personal = home, listen, personal
        if listen:
            parse_tcp(listen)
        self.signals = ReloadSignal()
        take_role(home, "broker")
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.collector = Collector()
        self.systemd = Notifier()
        self.address = public_address(listen) if listen else None
        self.reread = partial(_reread, home, personal)

    def load(self, ledger: Ledger, settings: Config) -> Broker:
        pace = Pace(time.thread_time)
        return Broker(ledger, settings, _now(), self.address, pace=pace, reread=self.reread)

    def serve(
        self, ledger: Ledger, load: Callable[[], Broker], leadership: Leadership | None = None
    ) -> Broker:
        """Until SIGTERM or SIGINT. The port is bound first, since loading may take long."""
        home, listen, room = self.home, self.listen, descriptors.for_clients()

        def identify(credential: int | str, data: bytes) -> Party:
            return party_of(broker.cluster, broker.handler.settings.accounts, credential, data)

        for_tcp = room * 3 // 4 if listen else 0
        tcp = CurveListener(listen, ledger.keys(), identify, for_tcp) if listen else None
        broker = load()
        if not self._personal:
            mark_managed(home, "broker")
        local = UnixListener(
            home.broker_socket,
            mode=0o600 if self._personal else 0o666,
            identify=identify,
            connections=room - for_tcp,
        )
        also = f" and {tcp.bound}" if tcp else ""
        log.info("taskq %s serves %s%s", __version__, home.broker_socket, also)
        _run(self, broker, local, tcp, leadership)
        return broker


def _reread(home: Home, personal: bool) -> Config:
    """A file that is taken now must not keep the next start from working."""
    settings = load_config(home.config_file)
    try:
        if settings.broker.listen and not personal:
            parse_tcp(settings.broker.listen)
    except InvalidInput as error:
        raise ConfigError(
            f"{home.config_file}: broker.listen: {error.message}", error.hint
        ) from None
    return settings


def _run(
    process: Process,
    broker: Broker,
    local: Listener,
    tcp: CurveListener | None,
    leadership: Leadership | None,
) -> None:
    signals, collector, systemd = process.signals, process.collector, process.systemd
    listeners = [local, tcp] if tcp else [local]
    for listener in listeners:
        listener.take_streams(broker.handler.switchboard.on_knock)
        if leadership:
            listener.fence(leadership.confirm)
    poller = zmq.Poller()
    for descriptor in (signals.descriptor, *(listener.descriptor for listener in listeners)):
        poller.register(descriptor, zmq.POLLIN)
    for socket in (tcp.zap, tcp.router) if tcp else ():
        poller.register(socket, zmq.POLLIN)
    systemd.ready()
    round_due = gather_until = 0.0
    while not signals.received:
        due = min(round_due, *(listener.next_deadline for listener in listeners))
        ready = dict(poller.poll(max(0, math.ceil((due - time.monotonic()) * 1000))))
        if tcp and tcp.zap in ready:
            tcp.answer_handshakes(broker.admits)
        if tcp and tcp.router in ready:
            tcp.collect()
        now = time.monotonic()
        messages = chain.from_iterable(
            listener.receive(_MESSAGES_A_ROUND)
            for listener in listeners
            if listener.descriptor in ready or listener.next_deadline <= now
        )
        first = list(islice(messages, 1))
        reloading = signals.descriptor in ready and signals.take_reload()
        if first or reloading or now >= round_due:  # or else only bytes have moved
            broker.begin_round(_now())
            if reloading:
                broker.reload()
            for peer, data in chain(first, messages):
                broker.receive(peer, data)
            round_due = min(round_due, gather_until)
            if now >= round_due or not broker.has_only_heartbeats:
                broker.end_round()
                round_due, gather_until = broker.next_deadline, now + _GATHERING_SECONDS
                collector.tend(broker.cluster)
            if (took := time.monotonic() - now) > _SHORT_ROUND_SECONDS:
                for listener in listeners:
                    listener.move_large_messages(min(took, _MOVING_SECONDS))
        systemd.alive()
        if leadership:
            leadership.between_rounds()
    for listener in listeners:
        listener.close()


def _now() -> Instant:
    return Instant(time.time(), time.monotonic(), read_uptime())
