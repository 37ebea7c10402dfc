"""The broker's process: sockets, the clock and signals."""

import logging
import math
import os
import resource
import sqlite3
import time
from functools import partial
from itertools import chain, islice
from pathlib import Path

import zmq

from taskq_broker.core.steps import Pace
from taskq_broker.garbage import Collector
from taskq_broker.home_folder import HomeFolder
from taskq_broker.ledger.backup_files import restore_command
from taskq_broker.ledger.on_disk import DiskLedger
from taskq_broker.ledger.opening import damaged
from taskq_broker.ledger.replacing import Restored, restore_backup
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_broker.server.parties import party_of
from taskq_broker.tcp import CurveListener
from taskq_protocol import __version__
from taskq_protocol.errors import ConfigError, InvalidInput, Refused
from taskq_protocol.host import descriptors, locks
from taskq_protocol.host.accounts import actor_name, sudo_uid, user_name
from taskq_protocol.host.clock import read_uptime
from taskq_protocol.host.config import Config, load_config
from taskq_protocol.host.daemons import (
    ReloadSignal,
    make_public_folder,
    mark_managed,
    run_supervised,
    take_role,
)
from taskq_protocol.host.home import Home
from taskq_protocol.host.systemd import Notifier
from taskq_protocol.wire.codec import Malformed
from taskq_protocol.wire.listener import Listener, UnixListener
from taskq_protocol.wire.sharing import Party
from taskq_protocol.wire.sockets import parse_tcp

log = logging.getLogger(__name__)

_MESSAGES_A_ROUND = 256
# After a round that takes longer than the first, large messages get as long, up to the second.
_SHORT_ROUND_SECONDS = 0.002
_MOVING_SECONDS = 0.1


def serve(home: Home, *, listen: str | None = None, personal: bool = False) -> None:
    """Runs the broker of `home` until SIGTERM or SIGINT."""
    settings = load_config(home.config_file)
    listen = None if personal else listen or settings.broker.listen
    if listen:
        parse_tcp(listen)
    signals = ReloadSignal()
    take_role(home, "broker")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    collector = Collector()
    ledger = DiskLedger(home.ledger, HomeFolder(home, personal=personal).reclaim)
    try:
        room = descriptors.for_clients()

        def identify(credential: int | str, data: bytes) -> Party:
            return party_of(broker.cluster, broker.handler.settings.accounts, credential, data)

        for_tcp = room * 3 // 4 if listen else 0
        tcp = CurveListener(listen, ledger.keys(), identify, for_tcp) if listen else None
        address = tcp.public_address if tcp else None
        pace, reread = Pace(time.thread_time), partial(_reread, home, personal)
        broker = Broker(ledger, settings, _now(), address, pace=pace, reread=reread)
        if not personal:
            mark_managed(home, "broker")
        local = UnixListener(
            home.broker_socket,
            mode=0o600 if personal else 0o666,
            identify=identify,
            connections=room - for_tcp,
        )
        also = f" and {tcp.bound}" if tcp else ""
        log.info("taskq %s serves %s%s", __version__, home.broker_socket, also)
        _run(broker, local, tcp, signals, collector)
        broker.stop()
    except sqlite3.OperationalError as error:
        raise ConfigError(f"cannot use the ledger {home.ledger}: {error}") from None
    except (sqlite3.DatabaseError, Malformed) as error:
        raise damaged(home.ledger, error) from None
    ledger.close()
    log.info("stopped; jobs run on")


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


def restore(home: Home, backup: Path | None) -> Restored:
    """Makes `backup` the ledger of `home`."""
    if backup is None or not backup.exists():
        raise Refused(
            f"there is no file {backup}" if backup else "name the backup to restore",
            f"run {restore_command(home.ledger)}",
        )
    by = actor_name(user_name(os.geteuid()), sudo_uid())
    with open(backup, "rb") as source:
        make_public_folder(home.state)
        home.broker_state.mkdir(mode=0o700, exist_ok=True)
        owner = home.broker_state.stat()
        if os.geteuid() == 0 and owner.st_uid:  # root must not follow what that user left there
            os.setgroups([])
            os.setgid(owner.st_gid)
            os.setuid(owner.st_uid)
        if locks.acquire(home.lock_file("broker")) is None:
            how = "systemctl stop taskq-broker" if home.is_system else "taskq server stop"
            raise Refused("the broker is running", f"stop it first, as with `{how}`")
        return restore_backup(source, home.ledger, by)


def main(arguments: list[str]) -> None:
    run_supervised(lambda home: serve(home, personal=True), arguments)


def _run(
    broker: Broker,
    local: Listener,
    tcp: CurveListener | None,
    signals: ReloadSignal,
    collector: Collector,
) -> None:
    listeners = [local, tcp] if tcp else [local]
    for listener in listeners:
        listener.take_streams(broker.handler.switchboard.on_knock)
    poller = zmq.Poller()
    for descriptor in (signals.descriptor, *(listener.descriptor for listener in listeners)):
        poller.register(descriptor, zmq.POLLIN)
    for socket in (tcp.zap, tcp.router) if tcp else ():
        poller.register(socket, zmq.POLLIN)
    systemd = Notifier()
    systemd.ready()
    round_due = 0.0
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
            broker.end_round()
            round_due = broker.next_deadline
            collector.tend(broker.cluster)
            if (took := time.monotonic() - now) > _SHORT_ROUND_SECONDS:
                for listener in listeners:
                    listener.move_large_messages(min(took, _MOVING_SECONDS))
        systemd.alive()
    for listener in listeners:
        listener.close()


def _now() -> Instant:
    return Instant(time.time(), time.monotonic(), read_uptime())
