"""The broker's process: sockets, the clock and signals."""

import logging
import math
import os
import sqlite3
import time

import zmq

from taskq_broker.core.cluster import Caller, Instant
from taskq_broker.ledger.opening import damaged, open_database
from taskq_broker.ledger.store import Ledger
from taskq_broker.service.broker import Broker
from taskq_protocol import __version__
from taskq_protocol.accounts import user_name
from taskq_protocol.codec import Malformed
from taskq_protocol.config import load_config
from taskq_protocol.daemons import StopSignal, run_supervised, take_role
from taskq_protocol.home import Home
from taskq_protocol.listener import Listener

log = logging.getLogger(__name__)

_MESSAGES_A_ROUND = 256


def serve(home: Home, *, personal: bool = False) -> None:
    """Runs the broker of `home` until SIGTERM or SIGINT."""
    config = load_config(home.config_file).broker
    stop = StopSignal()
    take_role(home, "broker", personal=personal)
    path = home.broker_state / "ledger.db"
    ledger = Ledger(open_database(path))
    try:
        broker = Broker(ledger, config, _now())
    except (sqlite3.DatabaseError, Malformed) as error:
        raise damaged(path, error) from None
    listener = Listener(home.broker_socket, mode=0o600 if personal else 0o666)
    log.info("taskq %s serves %s", __version__, home.broker_socket)

    poller = zmq.Poller()
    poller.register(listener.socket, zmq.POLLIN)
    poller.register(stop.descriptor, zmq.POLLIN)
    while not stop.received:
        poller.poll(max(0, math.ceil((broker.next_deadline - time.monotonic()) * 1000)))
        messages = list(listener.receive(_MESSAGES_A_ROUND))
        broker.begin_round(_now())
        for peer, data in messages:
            user = user_name(peer.uid)
            admin = peer.uid in (0, os.geteuid()) or user in config.admins
            broker.receive(peer, Caller(user, admin), data)
        broker.end_round()
    listener.close()
    ledger.close()
    log.info("stopped; jobs run on")


def main(arguments: list[str]) -> None:
    run_supervised(lambda home: serve(home, personal=True), arguments)


def _now() -> Instant:
    return Instant(time.time(), time.monotonic())
