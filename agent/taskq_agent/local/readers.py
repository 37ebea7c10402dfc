"""The agent's side of its log readers: one a user, so a slow disk holds up no one else."""

import time

from taskq_agent.children import Child
from taskq_agent.executor import Tell
from taskq_agent.local.account import Account
from taskq_agent.loop import Loop
from taskq_protocol.attempts import FetchLog, LogData
from taskq_protocol.codec import Malformed, pack, unpack

_IDLE_SECONDS = 20.0


class _Reader:
    def __init__(self, loop: Loop, account: Account, tell: Tell) -> None:
        self._tell = tell
        self._tickets: set[int] = set()
        self.used_at = time.monotonic()
        self.child = Child(
            loop,
            "taskq_agent.local.reader",
            account.arguments,
            on_message=self._on_answer,
            on_exit=self._on_exit,
        )

    def ask(self, order: FetchLog) -> None:
        """An order that finds the reader stuck is dropped, and the client asks again."""
        self.used_at = time.monotonic()
        if self.child.send(pack(order)):
            self._tickets.add(order.ticket)

    def _on_answer(self, message: bytes) -> None:
        try:
            answer = unpack(message, LogData)
        except Malformed:
            return
        if answer.ticket in self._tickets:
            self._tickets.remove(answer.ticket)
            self._tell(answer)

    def _on_exit(self) -> None:
        while self._tickets:
            self._tell(LogData(ticket=self._tickets.pop(), error="its reader was killed"))


class Readers:
    def __init__(self, loop: Loop, tell: Tell) -> None:
        self._loop, self._tell = loop, tell
        self._readers: dict[Account, _Reader] = {}

    def fetch(self, account: Account, order: FetchLog) -> None:
        reader = self._readers.get(account)
        if reader is None or not reader.child.connected:
            reader = self._readers[account] = _Reader(self._loop, account, self._tell)
        reader.ask(order)

    def dismiss_idle(self) -> None:
        for account, reader in list(self._readers.items()):
            if time.monotonic() - reader.used_at > _IDLE_SECONDS:
                self._readers.pop(account).child.kill()
