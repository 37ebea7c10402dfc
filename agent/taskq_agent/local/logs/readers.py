"""The agent's side of its log readers: one a user, so a slow disk holds up no one else."""

import time
from collections import deque

from taskq_agent.account import Account
from taskq_agent.children import Child
from taskq_agent.executor import Tell
from taskq_agent.loop import Loop
from taskq_protocol.messages.attempts import DropLogs, FetchLog, LogData
from taskq_protocol.wire.codec import Malformed, pack, unpack

_IDLE_SECONDS = 20.0
# A reader with a read this old is replaced, which is the only way to be rid of its thread.
_HUNG_SECONDS = 15.0


class _Reader:
    def __init__(self, loop: Loop, account: Account, tell: Tell) -> None:
        self._tell = tell
        self.asked: dict[int, tuple[FetchLog, float]] = {}  # by ticket, the oldest first
        self.deletions: deque[bytes] = deque()
        self.used_at = time.monotonic()
        self.child = Child(
            loop,
            "taskq_agent.local.reader",
            account.arguments,
            on_message=self._on_answer,
            on_exit=self._on_exit,
        )

    def ask(self, order: FetchLog | DropLogs) -> None:
        self.used_at = time.monotonic()
        if isinstance(order, DropLogs):
            self.deletions.append(pack(order))
            self.send_deletions()
        elif self.child.send(pack(order)):  # if the reader is stuck, the client asks again
            self.asked[order.ticket] = order, self.used_at

    def send_deletions(self) -> None:
        while self.deletions and self.child.send(self.deletions[0]):
            self.deletions.popleft()
            self.used_at = time.monotonic()

    def _on_answer(self, message: bytes) -> None:
        try:
            answer = unpack(message, LogData)
        except Malformed:
            return
        if self.asked.pop(answer.ticket, None):
            self._tell(answer)

    def _on_exit(self) -> None:
        while self.asked:
            self._tell(LogData(ticket=self.asked.popitem()[0], error="its reader was killed"))


class Readers:
    def __init__(self, loop: Loop, tell: Tell) -> None:
        self._loop, self._tell = loop, tell
        self._readers: dict[Account, _Reader] = {}

    def ask(self, account: Account, order: FetchLog | DropLogs) -> None:
        """Raises OSError if no reader can be started."""
        self._reader(account).ask(order)

    def tidy(self) -> None:
        now = time.monotonic()
        for account, reader in list(self._readers.items()):
            reader.send_deletions()
            hung = any(now - since > _HUNG_SECONDS for _, since in reader.asked.values())
            if hung or now - reader.used_at > _IDLE_SECONDS:
                self._readers.pop(account).child.dismiss()
            if hung:
                self._pass_on(account, reader, now)

    def _pass_on(self, account: Account, old: _Reader, now: float) -> None:
        for order, since in old.asked.values():
            if now - since > _HUNG_SECONDS:
                self._tell(LogData(ticket=order.ticket, error=f"{order.log.path} does not answer"))
            else:
                self._reader(account).ask(order)
        if old.deletions:
            self._reader(account).deletions.extend(old.deletions)

    def _reader(self, account: Account) -> _Reader:
        reader = self._readers.get(account)
        if reader is None or not reader.child.connected:
            reader = self._readers[account] = _Reader(self._loop, account, self._tell)
        return reader
