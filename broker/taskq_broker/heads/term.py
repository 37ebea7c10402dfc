"""One leadership, from the moment that the lock is won."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from taskq_broker.core.changes import Changes
from taskq_broker.heads.lease import Lease
from taskq_broker.ledger.postgresql.leadership import Candidate
from taskq_broker.ledger.postgresql.ledger import PostgresLedger
from taskq_broker.model.heads import Head, HeadRecord
from taskq_broker.server.roster import Roster
from taskq_broker.serving import Process
from taskq_protocol.host.clock import SteadyClock, Uptime, read_uptime
from taskq_protocol.host.config import Config

_COLLECTION_SECONDS = 5.0
# Of a longer gap between two leaders, the database's clock is no better proof than any other.
_LONGEST_HANDOVER_SECONDS = 600.0


class Term:
    def __init__(
        self,
        process: Process,
        url: str,
        candidate: Candidate,
        record: HeadRecord,
        settings: Config,
        step_down: Callable[[str], NoReturn],
    ) -> None:
        """Migrates and loads the ledger, which may take long."""
        self._lease = lease = Lease(candidate, step_down)
        self.confirm = lease.confirm
        self.ledger = ledger = PostgresLedger(
            candidate.connection, url, process.home.ledger, guard=lease.guard
        )
        with lease.guard():
            candidate.make_heads()
            earlier = candidate.heads()
        if carry_over(clock := ledger.clock(time.time()), earlier, read_uptime()):
            ledger.commit(Changes(clock=clock))
        ledger.keys()  # which a standby needs, even if this head has no port
        self.number = ledger.take_term()
        self._roster = Roster(candidate, lease.guard, replace(record, term=self.number), settings)
        lease.renew = self._roster.refresh
        process.collector.pause = partial(lease.guard, _COLLECTION_SECONDS)
        self.broker = process.load(ledger, settings)
        self.broker.handler.roster = self._roster
        self.broker.follow_roster()

    def between_rounds(self) -> None:
        self._lease.beat()
        self.broker.follow_roster()

    def end(self) -> None:
        """Once its sockets are closed."""
        self._roster.resign()
        self.broker.stop()
        self._lease.end()
        self.ledger.close()


def carry_over(clock: SteadyClock, heads: Sequence[Head], here: Uptime) -> bool:
    """Brings the last leader's clock to this machine. False if it is here already.

    Two machines' uptimes have nothing to do with each other, and their clocks may differ by any
    amount. The time between the two leaders is measured by the database, and the rest is a jump.
    """
    if clock.boot in ("", here.boot):
        return False
    uptimes = (
        record.uptime.seconds + silence
        for record, silence in heads
        if record.uptime and record.uptime.boot == clock.boot
        if 0 <= silence <= _LONGEST_HANDOVER_SECONDS
    )
    clock.move_to(here, min(uptimes, default=None))
    return True
