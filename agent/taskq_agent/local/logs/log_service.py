"""Reading and deleting this node's logs, all of it away from the loop."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import SupportsFloat

from taskq_agent.account import Account
from taskq_agent.errands import Lookups, Unanswered
from taskq_agent.executor import Declined, Tell
from taskq_agent.local.logs.readers import Readers
from taskq_agent.loop import Loop
from taskq_protocol.messages.attempts import DropLogs, FetchLog, LogData

_TIDY_SECONDS = 2.0
_RETENTION_SECONDS = 6 * 3600.0
_PATIENCE_SECONDS = 15.0
_ASK_AGAIN_SECONDS = 0.2


class LogService:
    def __init__(
        self,
        loop: Loop,
        folder: str,
        keep: SupportsFloat,
        account: Callable[[str], Account],
        in_use: Callable[[], list[str]],
        tell: Tell,
    ) -> None:
        self._loop, self._folder, self._keep = loop, folder, keep
        self._account, self._in_use, self._tell = account, in_use, tell
        self._readers, self._lookups = Readers(loop, tell), Lookups()
        loop.every(_TIDY_SECONDS, self._readers.tidy)
        loop.later(_TIDY_SECONDS, self._drop_old_logs)

    def obey(self, order: FetchLog | DropLogs, since: float | None = None) -> None:
        began = since or time.monotonic()
        try:
            self._readers.ask(self._account(order.user), order)
        except (Declined, OSError) as error:
            if isinstance(error, OSError) and time.monotonic() - began < _PATIENCE_SECONDS:
                self._loop.later(_ASK_AGAIN_SECONDS, lambda: self.obey(order, began))
            elif isinstance(order, FetchLog):
                why = getattr(error, "strerror", None) or str(error)
                self._tell(LogData(ticket=order.ticket, error=why))

    def _drop_old_logs(self) -> None:
        pause, users = _RETENTION_SECONDS, []
        with suppress(OSError):
            try:
                users = self._lookups.ask("users", "log_dir", lambda: os.listdir(self._folder))
            except Unanswered:
                pause = _ASK_AGAIN_SECONDS * 4
        self._loop.later(pause, self._drop_old_logs)
        in_use = self._in_use()
        for user in users:
            self.obey(DropLogs(user=user, names=in_use, all_older_than=float(self._keep)))
