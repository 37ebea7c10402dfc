"""Getting orders to an attempt's keeper. One that cannot be delivered is kept until it can."""

import json
import logging
import signal
from contextlib import suppress

from taskq_agent.children import Line
from taskq_agent.local.claims import Claim
from taskq_agent.local.spool import Spool

log = logging.getLogger(__name__)


class Orders:
    """They go by the line. The claim is amended too, for an agent that finds the keeper dead,
    and for a keeper of the last release, which has no line.
    """

    def __init__(self, claim: Claim, spool: Spool | None) -> None:
        """Without a `spool`, the claim is left as it is."""
        self.line: Line | None = None
        self.unsent: dict[str, object] = {}
        self._claim, self._spool = claim, spool
        self._unwritten: dict[str, object] = {}
        self._complained = False

    @property
    def connected(self) -> bool:
        return self.line is not None and self.line.connected

    @property
    def undelivered(self) -> bool:
        return bool(self._unwritten) and not self.connected

    def give(self, *, lasting: bool = True, **changes: object) -> None:
        for name, value in changes.items():
            setattr(self._claim, name, value)
        self.unsent |= changes
        if lasting:
            self._unwritten |= changes
        self.deliver()

    def pass_on_signal(self, order: dict[str, object]) -> None:
        """It is not written, since the broker tells a later agent of it again."""
        self.unsent[f"signal {order['serial']}"] = order
        self.deliver()

    def deliver(self) -> None:
        if self.unsent and self.line and self.line.send(json.dumps(self.unsent).encode()):
            self.unsent = {}
        if self._unwritten:
            with suppress(OSError):
                self._claim.keeper.signal(signal.SIGCONT)
            if self._write() or self.connected:
                self._unwritten = {}

    def _write(self) -> bool:
        if self._spool is None:
            return False
        try:
            self._spool.amend(self._claim.key, **self._unwritten)
            if not self.connected:
                self._claim.keeper.signal(signal.SIGUSR1)
        except OSError as error:
            if not self._complained:
                log.warning("cannot note an order for job %s: %s", self._claim.job, error.strerror)
            self._complained = True
            return False
        return True
