"""Finding the receipts that an earlier agent left, and deleting those that are done with."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from taskq_agent.errands import Lane
from taskq_agent.local.hooks import receipts
from taskq_agent.local.hooks.runner import EPILOG, PROLOG, Verdict
from taskq_agent.local.hooks.subjects import Subject
from taskq_agent.local.spool import Spool
from taskq_protocol.errors import ConfigError

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 0.5


class Found(NamedTuple):
    subject: Subject
    prolog: Verdict | None  # each if it has ended
    epilog: Verdict | None


class ReceiptFolder:
    def __init__(self, folder: Path, spool: Spool) -> None:
        self._folder, self._spool = folder, spool
        self._spent: set[str] = set()
        self._lane = Lane(str(folder), _ANSWER_SECONDS)

    def use(self, key: str) -> str:
        """Returns the path, for a runner."""
        self._spent.discard(key)
        return str(self._folder / key)

    def discard(self, key: str) -> None:
        self._spent.add(key)

    def is_spent(self, key: str) -> bool:
        return key in self._spent

    def take_stock(self) -> Iterator[Found]:
        """At the agent's start."""
        for path in sorted(self._folder.glob("*")):
            try:
                fields = receipts.read(path)
                if fields.get("version", 0) > receipts.VERSION:
                    raise ConfigError(f"{path} was written by a newer taskq", "upgrade taskq")
                if not fields:  # its prolog never began
                    self.discard(path.name)
                    continue
                subject = msgspec.convert(fields.get("subject"), Subject)
                ends = [fields.get(receipts.ended(hook)) for hook in (PROLOG, EPILOG)]
                prolog, epilog = msgspec.convert(ends, list[Verdict | None])
            except (OSError, TypeError, msgspec.ValidationError) as error:
                log.error("no epilog can run for the unreadable %s: %s", path, error)
            else:
                yield Found(subject, prolog, epilog)

    def tidy(self) -> None:
        if self._spent:
            with suppress(OSError):
                self._lane.call(self._delete_spent)

    def _delete_spent(self) -> None:
        """A claim that outlasted its receipt could be given a second epilog."""
        for key in list(self._spent):
            if not os.path.exists(self._spool.path(key, "claim")) and key in self._spent:
                (self._folder / key).unlink(missing_ok=True)
                self._spent.discard(key)
