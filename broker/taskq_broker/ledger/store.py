"""Reading and writing the ledger. Where the engines differ, this has SQLite's way."""

import math
import os
import sqlite3
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from taskq_broker.core.changes import Changes
from taskq_broker.ledger import backing_up, sql
from taskq_broker.ledger.engines import Database, Writer, sqlite_transaction
from taskq_broker.ledger.notices import StoredNotices
from taskq_broker.ledger.rows import NO_TASK, job_from, submission_from, task_column
from taskq_broker.ledger.writing import write_changes
from taskq_broker.model.accounting import GpuTime, Heading
from taskq_broker.model.bookings import Booking, Bookings
from taskq_broker.model.jobs import Job
from taskq_broker.model.members import Member, Revocation
from taskq_broker.model.nodes import NodeRecord
from taskq_broker.model.submissions import Outline, Submission
from taskq_broker.model.tally import Tally
from taskq_broker.scheduler.budgets import Spending
from taskq_broker.scheduler.queue.fair_share import Usage
from taskq_broker.scheduler.reservation import SavedReservation
from taskq_broker.scheduler.run_times import History, Kind, Runs
from taskq_protocol import limits
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.messages.events import Event, StoredEvent
from taskq_protocol.messages.jobs import JOB_STATES, JobState
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire.codec import unpack
from taskq_protocol.wire.keys import KeyPair

T = TypeVar("T")

UPLOADS_FOLDER = "uploads"  # beside a SQLite ledger

_EVENT_BYTES = 512 << 10
_EVENT: Any = Event  # a union is no `type` to mypy


class Ledger:
    url: str | None = None  # of one in PostgreSQL

    def __init__(self, db: Database, path: Path) -> None:
        self.db, self.path = db, path

    @property
    def notices(self) -> StoredNotices:
        return StoredNotices(self.db)

    def close(self) -> None:
        self.db.close()

    def commit(self, changes: Changes) -> None:
        """Returns once all the changes are on disk, or raises and leaves none."""
        with self._transaction() as db:
            write_changes(db, changes)
            self._delete_old(db, changes)

    def is_writable(self) -> bool:
        """Whether there is room for a good many commits. It leaves nothing behind."""
        try:
            self.db.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self.db.execute(sql.PUT_SETTING, (sql.BALLAST, os.urandom(256 << 10)))
            self.db.execute(sql.DROP_SETTING, (sql.BALLAST,))
        except sqlite3.Error:
            return False
        return True

    def prunable(self, before: float, user: str | None) -> Iterator[int]:
        """Submissions that ended by that steady time, and that no unfinished job needs."""
        parameters = {"before": before, "user": user, "ended": -math.inf, "number": 0}
        yield from (number for number, _ in self._scan(sql.PRUNABLE, parameters))

    def write_backup(self, target: Path) -> None:
        """For any thread, while the broker writes."""
        backing_up.write_backup(self.path, target)

    def may_have_uploads(self) -> bool:
        return self.path.with_name(UPLOADS_FOLDER).exists()

    # What only a ledger on a disk has to do

    def check(self) -> None:
        """Raises LedgerGone unless a restart would open these very files."""

    def rescue(self) -> Path | None:
        """Writes one that has gone anew. Returns where any file that was in its place now is."""
        return None

    def salvage(self, target: Path) -> None:
        """Backs up one that has gone, which only this connection can still read."""
        assert isinstance(self.db, sqlite3.Connection)
        backing_up.write_backup_from(self.db, target)

    def tend(self, unfinished: int) -> None:
        """To be called now and then, with the number of unfinished jobs."""

    def is_short_of_room(self) -> bool:
        return False

    def revoked_elsewhere(self) -> set[str]:
        """Keys that are known to be revoked, even if this is a backup from before that."""
        return set(self._unpacked(sql.REVOKED, list[str]) or ())

    # Starting up

    def last_number(self) -> int:
        return self.last_id("submissions")

    def last_id(self, table: str) -> int:
        return int(self._value(sql.LAST_ID, table) or 0)

    def size(self) -> int:
        return int(self._value(sql.SIZE))

    def has_jobs(self) -> bool:
        return bool(self._value(sql.ANY_SUBMISSION))

    def holds_a_queue(self) -> bool:
        """Even if every job has been pruned, a new one would give out the same ids again."""
        return bool(self.last_number() or self.setting(sql.LAST_BOOKING) or self.members())

    def clock(self, wall: float) -> SteadyClock:
        """As it was last read. In a ledger that has none, it begins at the last known time."""
        if not (clock := self._unpacked(sql.CLOCK, SteadyClock)):
            return SteadyClock(min(wall, self._value(sql.LAST_JOB_TIME) or wall))
        clock.catch_up(self._value(sql.LAST_EVENT_TIME) or clock.now)
        return clock

    def revocations(self) -> dict[str, Revocation]:
        return self._unpacked(sql.REVOCATIONS, dict[str, Revocation]) or {}

    def setting(self, name: str) -> bytes | None:
        value: bytes | None = self._value(sql.SETTING, name)
        return value

    def stored_keys(self) -> bytes | None:
        return self.setting(sql.KEYS)

    def nodes(self) -> list[NodeRecord]:
        return [unpack(record, NodeRecord) for record in self._column(sql.NODES)]

    def members(self) -> dict[str, Member]:
        return {key: unpack(record, Member) for key, record in self.db.execute(sql.MEMBERS)}

    def bookings(self) -> Bookings:
        stored = (unpack(record, Booking) for record in self._column(sql.BOOKINGS))
        return Bookings(stored, self._unpacked(sql.LAST_BOOKING, int) or 0)

    def keys(self) -> KeyPair:
        """The broker's own. They are in the ledger, so that a backup brings them too."""
        if not (keys := self._unpacked(sql.KEYS, KeyPair)):
            self.commit(Changes(keys=(keys := KeyPair.generate())))
        return keys

    def usage(self) -> dict[str, Usage]:
        return self._unpacked(sql.USAGE, dict[str, Usage]) or {}

    def spending(self) -> Spending:
        return {(month, project): it for month, project, it in self.db.execute(sql.SPENDING)}

    def users(self) -> list[str]:
        return self._column(sql.USERS)

    def run_times(self) -> dict[str, History]:
        past_all = f"{sql.RUN_TIMES_OF[:-1]}!"  # which is next after its space
        rows = self.db.execute(sql.SETTINGS_BETWEEN, (sql.RUN_TIMES_OF, past_all))
        return {
            name.removeprefix(sql.RUN_TIMES_OF): dict(unpack(data, list[tuple[Kind, Runs]]))
            for name, data in rows
        }

    def reservation(self) -> SavedReservation | None:
        return self._unpacked(sql.RESERVATION, SavedReservation)

    def was_restored(self) -> bool:
        return self.setting(sql.RESTORED) is not None

    def restored_by(self) -> str | None:
        return os.fsdecode(self.setting(sql.RESTORED) or b"") or None

    def live_submissions(self) -> Iterator[Submission]:
        for *row, record in self._scan(sql.LIVE_WITH_JOBS, {}):
            submission = submission_from(row)
            if record:
                submission.jobs[None] = job_from(submission.number, NO_TASK, record)
            yield submission if record else self._with_jobs(submission)

    # The core's archive

    def submission(self, number: int, *, with_jobs: bool) -> Submission | None:
        row = self.db.execute(sql.SUBMISSION, (number,)).fetchone()
        if row is None:
            return None
        return self._with_jobs(submission_from(row)) if with_jobs else submission_from(row)

    def job(self, id: JobId) -> Job | None:
        key = id.number, task_column(id.task)
        record = self._value(sql.JOB, *key)
        return job_from(*key, record) if record else None

    def tally(self, number: int) -> Tally | None:
        row = self.db.execute(sql.TALLY, (number,)).fetchone()
        return Tally(*row) if row else None

    def numbers(self, first: int, last: int, most: int) -> list[int]:
        return self._column(sql.NUMBERS, first, last, most)

    def active_since(self, steady: float, user: str) -> list[int]:
        """The user's submissions that had not ended by about then."""
        found = self.active(0, steady - 1, ["cancelled"], limits.NUMBER)  # for rounding
        return [number for number, owner, _ in found if owner == user]

    def number_before(self, number: int) -> int | None:
        found: int | None = self._value(sql.NUMBER_BEFORE, number)
        return found

    def tasks(self, number: int, first: int, last: int) -> list[int]:
        return self._column(sql.TASKS, number, first, last)

    def dependents(self, number: int) -> list[int]:
        return self._column(sql.DEPENDENTS, number)

    def children(self, parent: JobId, after: int, most: int) -> list[int]:
        """Those of a whole array are those of all its tasks."""
        if parent.task is None:
            return self._column(sql.CHILDREN, parent.number, after, most)
        return self._column(sql.CHILDREN_OF_A_TASK, *parent, after, most)

    def environment(self, digest: bytes) -> bytes | None:
        variables: bytes | None = self._value(sql.ENVIRONMENT, digest)
        return variables

    # Answering clients

    def latest(self, user: str) -> int | None:
        number: int | None = self._value(sql.LATEST, user)
        return number

    def receipt(self, call: str, user: str) -> bytes | None:
        reply: bytes | None = self._value(sql.RECEIPT, call, user)
        return reply

    def jobs(
        self, number: int, states: Sequence[JobState], after: int | None, most: int
    ) -> list[Job]:
        """A submission's jobs in `states` (or in any), past the task `after` or from the first."""
        start = NO_TASK - 1 if after is None else after
        rows = self.db.execute(sql.JOBS, (number, start, ",".join(states or JOB_STATES), most))
        return [job_from(number, task, record) for task, record in rows]

    def events(self, after: int, most: int) -> list[StoredEvent]:
        """The oldest that are kept, from past the cursor `after`. They begin past 0."""
        rows = self.db.execute(sql.EVENTS, (after, most))
        return [StoredEvent(cursor, at, unpack(record, _EVENT)) for cursor, at, record in rows]

    def owned_events(self, after: int, most: int) -> Iterator[tuple[StoredEvent, str | None]]:
        """As `events`, each with the owner of its job. Large ones make the lot end sooner."""
        size = 0
        rows = self._scan(sql.OWNED_EVENTS, {"after": after, "most": most})
        for cursor, at, record, owner in rows:
            yield StoredEvent(cursor, at, unpack(record, _EVENT)), owner
            if (size := size + len(record)) > _EVENT_BYTES:
                return

    def cursor_at(self, steady: float) -> int:
        """The one that the events from that time on are past."""

        def next_time(cursor: int) -> float:
            time: float | None = self._value(sql.NEXT_EVENT_TIME, cursor)
            return math.inf if time is None else time

        return bisect_left(range(self.last_id("events")), steady, key=next_time)

    def day_of_gpu_time(self, first_day: int, skipped: int) -> int | None:
        """The day that is reached by skipping so many rows, if there are more."""
        day: int | None = self._value(sql.GPU_TIME_DAY, first_day, skipped)
        return day

    def gpu_time(self, first_day: int, last_day: int) -> Iterator[tuple[Heading, GpuTime]]:
        for row in self.db.execute(sql.GPU_TIME, (first_day, last_day)):
            yield Heading(*row[:4]), GpuTime(*row[4:])

    def listing(
        self,
        first: int,
        states: Sequence[JobState],
        user: str | None,
        recent: int | None,
        most: int,
    ) -> list[int]:
        """Submissions from `first` on that have a job in `states` (or in any)."""
        rows = self.db.execute(
            sql.LIST_ALL if recent is None else sql.LIST_RECENT,
            {**_matching(states, user), "first": first, "recent": recent, "most": most},
        )
        return [number for (number,) in rows]

    def outlines(
        self,
        first: int,
        last: int,
        states: Sequence[JobState],
        user: str | None,
        since: float | None,
        *,
        backwards: bool,
    ) -> Iterator[tuple[int, str, Outline]]:
        """With each one's number and user."""
        parameters = {**_matching(states, user), "first": first, "last": last, "since": since or 0}
        query = sql.OUTLINES_BACKWARDS if backwards else sql.OUTLINES
        rows = self._scan(query, parameters)
        yield from ((number, owner, unpack(data, Outline)) for number, owner, data in rows)

    def active(
        self, first: int, since: float, states: Sequence[JobState], most: int
    ) -> Iterator[tuple[int, str, Outline | None]]:
        """Those that had not ended by that steady time. One with no job in `states` is blank."""
        parameters = {**_matching(states, None), "first": first, "since": since, "most": most}
        rows = self._scan(sql.ACTIVE, parameters)
        yield from ((n, user, data and unpack(data, Outline)) for n, user, data in rows)

    def _transaction(self) -> AbstractContextManager[Writer]:
        return sqlite_transaction(self.db)

    def _delete_old(self, db: Writer, changes: Changes) -> None:
        if changes.pruned:
            self._prune(db, changes.pruned)
        if changes.thinned:
            db.execute(sql.THIN_EVENTS, changes.thinned)
        if changes.drop_receipts_before is not None:
            db.execute(sql.DROP_RECEIPTS, (changes.drop_receipts_before,))
        if changes.drop_events_before is not None:
            db.execute(sql.DROP_EVENTS, (changes.drop_events_before,))

    def _prune(self, db: Writer, numbers: list[int]) -> None:
        for number, statement in product(numbers, sql.PRUNE):
            db.execute(statement, (number,))

    def _scan(self, query: str, parameters: Mapping[str, Any]) -> Iterator[Any]:
        """For a reader that may stop long before the end."""
        with closing(self.db.execute(query, parameters)) as rows:
            yield from rows

    def _with_jobs(self, submission: Submission) -> Submission:
        jobs = self.jobs(submission.number, (), None, -1)
        submission.jobs = {job.task: job for job in jobs}
        return submission

    def _unpacked(self, setting: str, kind: type[T]) -> T | None:
        stored = self.setting(setting)
        return unpack(stored, kind) if stored else None

    def _value(self, query: str, *parameters: object) -> Any:
        row = self.db.execute(query, parameters).fetchone()
        return row[0] if row else None

    def _column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.db.execute(query, parameters)]


def _matching(states: Sequence[JobState], user: str | None) -> dict[str, object]:
    wanted: dict[str, bool] = {state: not states or state in states for state in JOB_STATES}
    return {"user": user and user.encode(errors="replace").decode(), **wanted}
