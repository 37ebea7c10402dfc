"""An attempt's claim, orders and record, as its keeper has them."""

import json
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from taskq_agent.local.keeping.agent_link import AgentLink
from taskq_agent.local.terms import Terms

# These may not fit in a message, and an agent that has lost the claim does without them.
_BULKY: dict[str, Any] = {
    "command": (),
    "environment": {},
    "execution": {},
    "cwd": "",
    "container": None,
    "facts": None,
}
_PATH_BYTES = 4096
# The result of a job that ran this long is worth an fsync, in case the machine goes down.
_DURABLE_AFTER_SECONDS = 10.0
# For an agent to come for a result that is in no record.
_LINGER_SECONDS = 600.0


class Dossier:
    """Entries go to the spool for an agent that restarts, and to the link for one that is there."""

    def __init__(self, link: AgentLink, claim_file: int, record: int) -> None:
        self.claim: dict[str, Any] = {}
        self.terms = Terms()
        self._link, self._claim_file, self._record = link, claim_file, record
        self._claim_read = 0
        self._entries: list[bytes] = []
        self._told = 0
        self._signals: deque[dict[str, Any]] = deque()
        self._last_serial = -1

    @property
    def execution(self) -> dict[str, Any]:
        """An agent that runs on through an upgrade still writes claims of version 1."""
        execution: dict[str, Any] = self.claim.get("execution", self.claim)
        return execution

    def read_claim(self) -> None:
        """Each line of a claim amends those before it."""
        size = os.fstat(self._claim_file).st_size
        text = os.pread(self._claim_file, max(0, size - self._claim_read), self._claim_read)
        for line in text.split(b"\n")[:-1]:
            self._claim_read += len(line) + 1
            with suppress(ValueError):
                fields = json.loads(line)
                self.claim.update(fields)
                self.terms.amend(fields)

    def take_orders(self) -> None:
        while orders := self._link.receive(self._story):
            for order in orders:
                self.terms.amend(order)
                self._signals += (it for name, it in order.items() if name.startswith("signal "))

    def take_signals(self) -> Iterator[dict[str, Any]]:
        """The fields of each JobSignal, once, though every new session repeats it."""
        while self._signals:
            if (order := self._signals.popleft())["serial"] > self._last_serial:
                self._last_serial = order["serial"]
                yield order

    def take_visits(self) -> Iterator[tuple[str, int]]:
        while self._link.visits:
            yield self._link.visits.popleft()

    def mark_starting(self) -> None:
        """With no record of this, a dead keeper's attempt is known not to have started."""
        line = b'{"event": "starting"}\n'
        if os.write(self._record, line) < len(line):
            os.write(self._record, b"\n")  # for the reason

    def add(self, event: str, **fields: Any) -> None:
        entry = {"event": event, "at": time.monotonic(), **fields}
        self._entries.append(json.dumps(entry).encode() + b"\n")

    def restate(self, event: str, **fields: Any) -> None:
        """In the place of the last entry, if that is of the same event, so that none pile up."""
        if json.loads(self._entries[-1])["event"] == event:
            self._entries.pop()
            self._told = min(self._told, len(self._entries))
        self.add(event, **fields)

    def write_last(self) -> bool:
        with suppress(OSError):
            return os.write(self._record, self._entries[-1]) == len(self._entries[-1])
        return False

    def close(self, duration: float) -> bool:
        """Returns whether a later agent can find the record."""
        found = False
        with suppress(OSError):
            if duration > _DURABLE_AFTER_SECONDS:
                os.fsync(self._record)
            found = os.fstat(self._record).st_nlink > 0
        for descriptor in (self._claim_file, self._record):
            with suppress(OSError):
                os.close(descriptor)
        return found

    def tell(self, *, only_last: bool = False) -> bool:
        """Returns whether the agent has been told of every entry."""
        if only_last:
            self._told = max(self._told, len(self._entries) - 1)
        while self._told < len(self._entries) and self._link.tell(self._entries[self._told]):
            self._told += 1
        return self._told == len(self._entries)

    def linger(self) -> None:
        deadline = time.monotonic() + _LINGER_SECONDS
        while not self.tell() and time.monotonic() < deadline:
            time.sleep(0.1)
            self.take_orders()

    def _story(self) -> list[bytes]:
        claim = self.claim | _BULKY | vars(self.terms)
        claim["log_path"] = claim.get("log_path", "")[-_PATH_BYTES:]
        self._told = len(self._entries)
        return [json.dumps({"event": "greeting", "claim": claim}).encode(), *self._entries]
