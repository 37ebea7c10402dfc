"""The statements that add and replace what a commit changes, on either engine."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec import UNSET

from taskq_broker.core.changes import Changes
from taskq_broker.ledger import rows, sql
from taskq_broker.ledger.engines import Writer
from taskq_broker.ledger.notices import StoredNotices
from taskq_protocol.host.clock import SteadyClock
from taskq_protocol.wire.codec import pack


def write_changes(db: Writer, changes: Changes) -> None:
    """Within a transaction."""
    stamp = changes.stamp or SteadyClock(math.inf)
    _write_submissions(db, changes, stamp)
    db.executemany(sql.PUT_JOB, rows.job_rows(changes.jobs.values()))
    db.executemany(sql.ADD_EVENT, (rows.event_row(*it, stamp) for it in changes.events))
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
    _write_settings(db, changes)


def _write_submissions(db: Writer, changes: Changes, stamp: SteadyClock) -> None:
    created = changes.created.values()
    updated = (each for n, each in changes.updated.items() if n not in changes.created)
    templates = ((pack(changes.updated[n].template), n) for n in changes.revised)
    old_edges = ((edge.target.number, n) for n, old in changes.rewired.items() for edge in old)
    edges = ((e.target.number, it.number) for it in changes.linked for e in it.template.edges)
    db.executemany(sql.ADD_ENVIRONMENT, changes.environments.items())
    db.executemany(sql.ADD_SUBMISSION, (rows.submission_row(it, stamp) for it in created))
    if runs := [it.last_number for it in created if it.template.numbered]:
        db.execute(sql.TAKE_NUMBERS, (max(runs),))
    db.executemany(sql.UPDATE_SUBMISSION, (rows.progress_row(it, stamp) for it in updated))
    db.executemany(sql.PUT_TEMPLATE, templates)
    db.executemany(sql.DROP_DEPENDENCY, old_edges)
    db.executemany(sql.ADD_DEPENDENCY, edges)
    if lineage := rows.lineage_rows(created):
        db.executemany(sql.ADD_LINEAGE, lineage)


def _write_settings(db: Writer, changes: Changes) -> None:
    settings = {
        sql.USAGE: changes.usage,
        sql.KEYS: changes.keys,
        sql.CLOCK: changes.clock,
        sql.LAST_BOOKING: changes.last_booking,
        sql.REVOCATIONS: changes.revocations,
        # As pairs, since the codec cannot always read back a key that is no string.
        **{sql.RUN_TIMES_OF + user: [*it.items()] for user, it in changes.run_times.items()},
    }
    for name, value in settings.items():
        if value is not None:
            db.execute(sql.PUT_SETTING, (name, pack(value)))
    if changes.reservation is not UNSET:
        setting = {sql.RESERVATION: changes.reservation}
        _put_or_drop(db, sql.PUT_SETTING, sql.DROP_SETTING, setting)
    if changes.restore_handled:
        db.execute(sql.DROP_SETTING, (sql.RESTORED,))


def _put_or_drop(db: Writer, put: str, drop: str, records: Mapping[Any, object]) -> None:
    for key, record in records.items():
        db.execute(*((drop, (key,)) if record is None else (put, (key, pack(record)))))
