"""Backups that the broker makes by itself. A thread copies and verifies each."""

import logging
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from taskq_broker.ledger import sql
from taskq_broker.ledger.backing_up import read_only, remove_draft, write_setting
from taskq_broker.ledger.backup_files import backups_beside, next_backup, surplus
from taskq_broker.ledger.errors import FAILURES, is_damage
from taskq_broker.ledger.store import Ledger
from taskq_broker.ledger.verifying import verify
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.host.files import sync_folder
from taskq_protocol.values.units import format_size
from taskq_protocol.wire.codec import Malformed, pack, unpack

log = logging.getLogger(__name__)

_RETRY_SECONDS = 60.0
# A copy of such a ledger waits until the start is well over.
_LARGE_BYTES = 16 << 20
# What a backup leaves free, at least: this or a tenth of the disk, and its own size again.
_LEFT_FREE_BYTES = 1 << 30


class _Mark(NamedTuple):
    """When a backup was made. It holds this itself."""

    at: float  # in steady time
    cursor: int  # of the last event


class AutomaticBackups:
    def __init__(self, ledger: Ledger, every: float) -> None:
        self._ledger, self.every = ledger, every
        self._worker = ThreadPoolExecutor(1)
        self._draft = ledger.path.with_name("automatic.tmp")
        self._making: Future[int] | None = None
        self._marks: dict[Path, _Mark | None] = {}
        self._not_before: float | None = None
        self.failure: str | None = None  # why the last one was not made
        self.found_damage = False

    def tend(self, clock: SteadyClock) -> None:
        """Only for a ledger that is in its place, and not known to be damaged."""
        if self._not_before is None:
            large = self._ledger.size() > _LARGE_BYTES
            self._not_before = clock.now + min(self.every, _RETRY_SECONDS) * large
        if self._making and self._making.done():
            making, self._making = self._making, None
            self._conclude(making, clock.now)
        elif self.every and not self._making and clock.now >= self._not_before:
            mark = _Mark(clock.now, self._ledger.last_id("events"))
            if self._is_due(mark, clock):
                size = self._ledger.size()
                self._making = self._worker.submit(_make, self._ledger, size, self._draft, mark)

    def finish(self, clock: SteadyClock) -> None:
        """At a stop, so that even a broker that runs only for moments has backups."""
        if not self._making:
            self.tend(clock)
        if self._making:
            wait([self._making])
            self.tend(clock)

    def abandon(self) -> None:
        """The copy that is being made may be of whatever took the ledger's place."""
        if self._making and self._making.done():
            self._making = None
            with suppress(OSError):
                remove_draft(self._draft)
        elif self._making:
            self._making = self._worker.submit(_discard, self._draft)

    def _is_due(self, now: _Mark, clock: SteadyClock) -> bool:
        backups = backups_beside(self._ledger.path)
        if not self._ledger.has_jobs():  # a copy of an emptied ledger must not pass for the newest
            return not any(each.jobs for each in backups) and self._has_new_members(now, clock)
        if not backups or not backups[-1].jobs:
            return True
        return self._is_stale(backups[-1].path, now, clock)

    def _has_new_members(self, now: _Mark, clock: SteadyClock) -> bool:
        backups = backups_beside(self._ledger.path)
        if backups:
            return self._is_stale(backups[-1].path, now, clock)
        return any(not each.invitation for each in self._ledger.members().values())

    def _is_stale(self, backup: Path, now: _Mark, clock: SteadyClock) -> bool:
        if backup not in self._marks:
            self._marks = {backup: _read_mark(backup)}
        mark = self._marks[backup]
        if mark is None or mark.at > now.at + self.every:
            return True
        # A machine that is never up for long is still backed up, once a boot.
        was_off = any(jump.downtime and jump.at > mark.at for jump in clock.jumps[-3:])
        return mark.cursor != now.cursor and (was_off or now.at - mark.at >= self.every)

    def _conclude(self, making: Future[int], now: float) -> None:
        path = self._ledger.path
        try:
            if (jobs := making.result()) < 0:
                return
            self._draft.rename(next_backup(path, jobs))
            self._worker.submit(_rotate, path)
            self.failure, self.found_damage = None, False
        except (OSError, *FAILURES) as error:
            self.found_damage = is_damage(error)
            failure = str(getattr(error, "strerror", None) or error)
            if self.found_damage:
                failure = f"the ledger is damaged ({failure})"
            if failure != self.failure:
                log.error("no automatic backup was made: %s", failure)
            self.failure = failure
            self._not_before = now + min(self.every, 3600 if self.found_damage else _RETRY_SECONDS)


def _make(ledger: Ledger, size: int, draft: Path, mark: _Mark) -> int:
    """Returns how many jobs the draft holds."""
    try:
        remove_draft(draft)
        _require_room(ledger.path, size)
        ledger.write_backup(draft)
        write_setting(draft, sql.BACKED_UP, pack(mark))
        return verify(draft)
    except BaseException:
        remove_draft(draft)
        raise


def _discard(draft: Path) -> int:
    remove_draft(draft)
    return -1


def _rotate(ledger: Path) -> None:
    sync_folder(ledger.parent)
    for backup in surplus(backups_beside(ledger)):
        backup.path.unlink(missing_ok=True)


def _require_room(ledger: Path, size: int) -> None:
    disk = os.statvfs(ledger.parent)
    needed = 2 * size + min(_LEFT_FREE_BYTES, disk.f_blocks * disk.f_frsize // 10)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < needed:
        raise OSError(f"it needs {format_size(needed)} free on the ledger's disk")


def _read_mark(backup: Path) -> _Mark | None:
    with suppress(Malformed, TypeError, *FAILURES), closing(read_only(backup)) as db:
        return unpack(db.execute(sql.SETTING, (sql.BACKED_UP,)).fetchone()[0], _Mark)
    return None
