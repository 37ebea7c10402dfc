"""The broker's machine: a real Broker on a real ledger, either of which may fail."""

import os
import sqlite3
from pathlib import Path

from taskq_broker.core.steps import Pace
from taskq_broker.ledger.migrations import migrate
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_protocol.host.config import Config
from taskq_protocol.messages.administration import Invite, Join
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from taskq_protocol.wire.keys import decode_token
from tests.simulation.network import BROKER

ADMINISTRATOR = os.geteuid()

_MIDNIGHT = 1_800_000_000
_replies = codec.Decoder(Reply)


class Crash(BaseException):
    """The broker's process is killed on the spot."""


class FailingLedger(Ledger):
    """In memory, where it outlives each broker as a file would."""

    def __init__(self, world):
        super().__init__(sqlite3.connect(":memory:", isolation_level=None), Path("ledger"))
        migrate(self.db)
        self._world = world

    def commit(self, changes):
        world = self._world
        if world.strikes("crash before a commit"):
            raise Crash
        super().commit(changes)
        world.promises.on_commit(changes.updated, changes.pruned)
        if world.strikes("crash after a commit"):
            raise Crash
        if world.strikes("error after a commit"):
            raise sqlite3.OperationalError("disk I/O error")

    def refuse_writes(self, refuse):
        self.db.execute(f"PRAGMA query_only = {int(refuse)}")


class TinySteps(Pace):
    """Work is left for the next round at any place where it can be."""

    is_late = True

    def __init__(self, world):
        super().__init__()
        self._world = world

    def due(self, work=1):
        return self._world.strikes("work is split")


class Head:
    def __init__(self, world, config):
        self._world, self.config = world, config
        self.ledger = FailingLedger(world)
        self.broker = None
        self.started_at = self.down_until = self.full_until = self.hung_until = 0
        self.clock_error = 0
        self.projects = {}
        self._uptime = 0

    def step(self):
        world = self._world
        if world.now < self.hung_until:  # on its disk, while what is sent to it waits
            return
        arrivals = world.network.arrivals(BROKER)
        if self.full_until and world.now >= self.full_until:
            self.full_until = 0
            self.ledger.refuse_writes(False)
        if world.now < self.down_until:
            return
        if self.broker is None:
            self.started_at, self._uptime = world.now, world.random.randrange(10**6)
            self.broker = Broker(
                self.ledger,
                Config(self.config, projects=self.projects),
                self._now(),
                "tcp://h:1",
                world.token,
                TinySteps(world),
            )
        self._round(arrivals)

    def crash(self):
        world = self._world
        self.broker = None
        self.down_until = world.now + world.random.choice([0, 0, 0, 2, 12])
        for machine in world.machines:
            if world.random.random() < 0.7:
                machine.notice_broker_gone()

    def fill_disk(self, seconds):
        self.full_until = self._world.now + seconds
        self.ledger.refuse_writes(True)

    def ask(self, request, credential=ADMINISTRATOR):
        """The result of a call that no network comes between, or None."""
        console = _Console(credential)
        if self.broker and self._world.now >= self.hung_until:
            self._round([(console, codec.encode(Call(self._world.token(), request)))])
        return console.reply and console.reply.result

    def admit(self, *, user=None, node=None):
        """A new key for a user or a node, or None if the broker cannot give one now."""
        key = f"{self._world.random.getrandbits(256):064x}"
        if invitation := self.ask(Invite(user=user, seconds=60)):
            self.ask(Join(key, node), decode_token(invitation["token"]).keys.public)
        return key if key in self.ledger.members() else None

    def _round(self, arrivals):
        try:
            self.broker.begin_round(self._now())
            for peer, data in arrivals:
                self.broker.receive(peer, data)
            self.broker.end_round()
        except Crash:
            self.crash()

    def _now(self):
        return Instant(
            _MIDNIGHT + self._world.now + self.clock_error, self._uptime + self._world.now
        )


class _Console:
    def __init__(self, credential):
        self.credential, self.reply = credential, None

    def send(self, data):
        self.reply = _replies.decode(data)
        return True
