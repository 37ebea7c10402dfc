"""Reading and writing the ledger. Where the engines differ, this has SQLite's way."""

import math
import os
import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import UNSET
from msgspec.structs import astuple, replace

from taskq_broker.core.changes import Changes
from taskq_broker.ledger import backing_up, sql
from taskq_broker.ledger.engines import Database, Writer, sqlite_transaction
from taskq_broker.ledger.notices import StoredNotices
from taskq_broker.model.accounting import GpuTime, Heading
from taskq_broker.model.bookings import Booking, Bookings
from taskq_broker.model.jobs import Job
from taskq_broker.model.members import Member, Revocation
from taskq_broker.model.nodes import NodeRecord
from taskq_broker.model.submissions import Outline, Submission, Template
from taskq_broker.model.tally import Tally
from taskq_broker.scheduler.budgets import Spending
from taskq_broker.scheduler.fair_share import Usage
from taskq_broker.scheduler.reservation import SavedReservation
from taskq_broker.scheduler.run_times import History, Kind, Runs
from taskq_protocol import limits
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.messages.events import Event, JobEvent, StoredEvent
from taskq_protocol.messages.jobs import JOB_STATES, JobState
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire.codec import pack, unpack
from taskq_protocol.wire.keys import KeyPair

NO_TASK = -1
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
        stamp = changes.stamp or SteadyClock(math.inf)
        updated = (each for n, each in changes.updated.items() if n not in changes.created)
        templates = ((pack(changes.updated[n].template), n) for n in changes.revised)
        old_edges = ((edge.target.number, n) for n, old in changes.rewired.items() for edge in old)
        edges = ((e.target.number, it.number) for it in changes.linked for e in it.template.edges)
        settings = {
            sql.USAGE: changes.usage,
            sql.KEYS: changes.keys,
            sql.CLOCK: changes.clock,
            sql.LAST_BOOKING: changes.last_booking,
            sql.REVOCATIONS: changes.revocations,
            # As pairs, since the codec cannot always read back a key that is no string.
            **{sql.RUN_TIMES_OF + user: [*it.items()] for user, it in changes.run_times.items()},
        }
        with self._transaction() as db:
            db.executemany(sql.ADD_ENVIRONMENT, changes.environments.items())
            db.executemany(
                sql.ADD_SUBMISSION, (_submission_row(it, stamp) for it in changes.created.values())
            )
            if runs := [it.last_number for it in changes.created.values() if it.template.numbered]:
                db.execute(sql.TAKE_NUMBERS, (max(runs),))
            db.executemany(sql.UPDATE_SUBMISSION, (_progress_row(it, stamp) for it in updated))
            db.executemany(sql.PUT_TEMPLATE, templates)
            db.executemany(sql.DROP_DEPENDENCY, old_edges)
            db.executemany(sql.ADD_DEPENDENCY, edges)
            if lineage := _lineage_rows(changes.created.values()):
                db.executemany(sql.ADD_LINEAGE, lineage)
            db.executemany(sql.PUT_JOB, _job_rows(changes.jobs.values()))
            db.executemany(sql.ADD_EVENT, (_event_row(*it, stamp) for it in changes.events))
            if changes.notices:
                StoredNotices.write(db, changes.notices.values(), changes.notice_jobs)
            for heading, time in changes.gpu_time:
                db.execute(sql.ADD_GPU_TIME, (*heading, time.allocated, time.measured, time.used))
            for key, seconds in changes.spending.items():
                db.execute(sql.PUT_SPENDING, (*key, seconds))
            _put_or_drop(db, sql.PUT_NODE, sql.DROP_NODE, changes.nodes)
            _put_or_drop(db, sql.PUT_MEMBER, sql.DROP_MEMBER, changes.members)
            _put_or_drop(db, sql.PUT_BOOKING, sql.DROP_BOOKING, changes.bookings)
            db.executemany(sql.ADD_RECEIPT, ((*k, *r) for k, r in changes.receipts.items()))
            for name, value in settings.items():
                if value is not None:
                    db.execute(sql.PUT_SETTING, (name, pack(value)))
            if changes.reservation is not UNSET:
                setting = {sql.RESERVATION: changes.reservation}
                _put_or_drop(db, sql.PUT_SETTING, sql.DROP_SETTING, setting)
            if changes.restore_handled:
                db.execute(sql.DROP_SETTING, (sql.RESTORED,))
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
        stored = self.setting(sql.REVOKED)
        return set(unpack(stored, list[str])) if stored else set()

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
        if not (stored := self._value(sql.SETTING, sql.CLOCK)):
            return SteadyClock(min(wall, self._value(sql.LAST_JOB_TIME) or wall))
        clock = unpack(stored, SteadyClock)
        clock.catch_up(self._value(sql.LAST_EVENT_TIME) or clock.now)
        return clock

    def revocations(self) -> dict[str, Revocation]:
        stored = self._value(sql.SETTING, sql.REVOCATIONS)
        return unpack(stored, dict[str, Revocation]) if stored else {}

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
        last = self._value(sql.SETTING, sql.LAST_BOOKING)
        return Bookings(stored, unpack(last, int) if last else 0)

    def keys(self) -> KeyPair:
        """The broker's own. They are in the ledger, so that a backup brings them too."""
        if self._value(sql.SETTING, sql.KEYS) is None:
            self.commit(Changes(keys=KeyPair.generate()))
        return unpack(self._value(sql.SETTING, sql.KEYS), KeyPair)

    def usage(self) -> dict[str, Usage]:
        stored = self._value(sql.SETTING, sql.USAGE)
        return unpack(stored, dict[str, Usage]) if stored else {}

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
        stored = self._value(sql.SETTING, sql.RESERVATION)
        return unpack(stored, SavedReservation) if stored else None

    def was_restored(self) -> bool:
        return self._value(sql.SETTING, sql.RESTORED) is not None

    def restored_by(self) -> str | None:
        return os.fsdecode(self._value(sql.SETTING, sql.RESTORED) or b"") or None

    def live_submissions(self) -> Iterator[Submission]:
        for row in self._scan(sql.LIVE_SUBMISSIONS, {"first": 0}):
            yield self._with_jobs(submission_from(row))

    # The core's archive

    def submission(self, number: int, *, with_jobs: bool) -> Submission | None:
        row = self.db.execute(sql.SUBMISSION, (number,)).fetchone()
        if row is None:
            return None
        return self._with_jobs(submission_from(row)) if with_jobs else submission_from(row)

    def job(self, id: JobId) -> Job | None:
        key = id.number, NO_TASK if id.task is None else id.task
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

    def jobs(self, number: int, states: Sequence[JobState], after: int, most: int) -> list[Job]:
        """A submission's jobs in `states` (or in any), from the task after `after`."""
        rows = self.db.execute(sql.JOBS, (number, after, ",".join(states or JOB_STATES), most))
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
        jobs = self.jobs(submission.number, (), NO_TASK - 1, -1)
        submission.jobs = {job.task: job for job in jobs}
        return submission

    def _value(self, query: str, *parameters: object) -> Any:
        row = self.db.execute(query, parameters).fetchone()
        return row[0] if row else None

    def _column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self.db.execute(query, parameters)]


def _put_or_drop(db: Writer, put: str, drop: str, records: Mapping[Any, object]) -> None:
    for key, record in records.items():
        db.execute(*((drop, (key,)) if record is None else (put, (key, pack(record)))))


def _matching(states: Sequence[JobState], user: str | None) -> dict[str, object]:
    wanted: dict[str, bool] = {state: not states or state in states for state in JOB_STATES}
    return {"user": user and user.encode(errors="replace").decode(), **wanted}


def _progress_row(each: Submission, stamp: SteadyClock) -> tuple[object, ...]:
    # An array's latest end may be from a clock that has been put back since.
    skew = stamp.skew + max(0.0, (each.ended_at or 0.0) - stamp.wall)
    return each.live, each.started_at, each.ended_at, *astuple(each.tally), skew, each.number


def _submission_row(each: Submission, stamp: SteadyClock) -> tuple[object, ...]:
    fixed = each.user, each.submitted_at, each.environment, pack(each.template)
    return *_progress_row(each, stamp), *fixed


def _lineage_rows(submissions: Iterable[Submission]) -> list[tuple[int, int, int]]:
    parents = ((each.number, each.template.parent) for each in submissions)
    return [(n, it.number, NO_TASK if it.task is None else it.task) for n, it in parents if it]


def _job_rows(jobs: Iterable[Job]) -> Iterator[tuple[object, ...]]:
    """A record leaves out the id, so the tasks of a new array share one."""
    last, record = None, b""
    for job in jobs:
        if (bare := replace(job, number=0, task=None)) != last:
            last, record = bare, pack(bare)
        yield job.number, NO_TASK if job.task is None else job.task, job.state, record


def _event_row(at: float, event: Event, stamp: SteadyClock) -> tuple[object, ...]:
    return stamp.skew, at, event.job.number if isinstance(event, JobEvent) else None, pack(event)


def job_from(number: int, task: int, record: bytes) -> Job:
    job = unpack(record, Job)
    job.number, job.task = number, None if task == NO_TASK else task
    return job


def submission_from(row: Sequence[Any]) -> Submission:
    number, user, template, environment, submitted_at, started_at, ended_at, *tally = row
    return Submission(
        number,
        user,
        unpack(template, Template),
        environment,
        submitted_at,
        started_at,
        ended_at,
        Tally(*tally),
    )
