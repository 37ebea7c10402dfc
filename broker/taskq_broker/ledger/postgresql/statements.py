"""The statements that PostgreSQL needs in other words. The rest are those of `sql.py`."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from taskq_broker.ledger import sql

SKIP_TO_ID = """
    INSERT INTO last_ids (name, seq) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET seq = greatest(last_ids.seq, excluded.seq)
"""
NEXT_TERM = f"UPDATE last_ids SET seq = seq + 1 WHERE name = '{sql.TERMS}' RETURNING seq"
ANY_UPLOAD = "SELECT 1 FROM upload_manifests LIMIT 1"
JOBS_OF_MANY = """
    SELECT number, task, record FROM jobs
    WHERE number = ANY(:numbers) AND (number, task) > (:number, :task) ORDER BY number, task
"""
# As sql.PRUNE, for many at once.
PRUNE = [
    "DELETE FROM jobs WHERE number = ANY(?)",
    "DELETE FROM events WHERE number = ANY(?)",
    "DELETE FROM notices WHERE number = ANY(?)",
    "DELETE FROM dependencies WHERE target = ANY(?)",
    "DELETE FROM lineage WHERE child = ANY(?)",
    """
    WITH gone AS (DELETE FROM submissions WHERE number = ANY(?1) RETURNING environment)
    DELETE FROM environments WHERE digest = ANY(ARRAY(SELECT DISTINCT environment FROM gone))
        AND (SELECT 1 FROM submissions WHERE environment = digest AND number <> ALL(?1) LIMIT 1)
            IS NULL
    """,
]

_OWN = {
    sql.LAST_ID: "SELECT seq FROM last_ids WHERE name = ?",
    sql.TAKE_NUMBERS: "UPDATE last_ids SET seq = greatest(seq, ?) WHERE name = 'submissions'",
    sql.JOBS: """
        SELECT task, record FROM jobs WHERE number = ? AND task > ? AND strpos(?, state) > 0
        ORDER BY task LIMIT nullif(?, -1)
    """,
    # With `=`, the planner may walk all the numbers in order, hoping to meet a match soon.
    sql.LATEST: """
        SELECT number FROM submissions WHERE "user" BETWEEN ?1 AND ?1
        ORDER BY "user" DESC, number DESC LIMIT 1
    """,
    sql.CHILDREN: """
        SELECT child FROM lineage WHERE (parent, child) > (?1, ?2) AND parent <= ?1
        ORDER BY parent, child LIMIT ?3
    """,
    sql.SIZE: """
        SELECT sum(pg_table_size(oid))::bigint FROM pg_class
        WHERE relnamespace = current_schema::regnamespace AND relkind IN ('r', 'i')
            AND NOT starts_with(relname, 'upload_')
    """,
}


class Bulk(NamedTuple):
    """One statement for all the rows, which takes an array for each column."""

    text: str
    types: list[str]


def _bulk(text: str, types: str) -> Bulk:
    arrays = ", ".join(f"${n}::{kind}[]" for n, kind in enumerate(types.split(), 1))
    return Bulk(text.format(rows=f"unnest({arrays})"), types.split())


def _insert(statement: str, types: str, before: str = "") -> Bulk:
    return _bulk(before + re.sub(r"VALUES \([?, ]+\)", "SELECT * FROM {rows}", statement), types)


_PROGRESS = f"bool float8 float8 {'int8 ' * 7} float8 int8"
_NEW_TALLY = ", ".join(f"new.{column}" for column in sql.TALLY_COLUMNS.split(", "))
# Ids come from a table, since a sequence leaves gaps after a rollback or a crash.
BULK = {
    sql.ADD_ENVIRONMENT: _insert(sql.ADD_ENVIRONMENT, "bytea bytea"),
    sql.ADD_SUBMISSION: _insert(
        sql.ADD_SUBMISSION,
        f"{_PROGRESS} text float8 bytea bytea",
        """
        WITH taken AS (
            UPDATE last_ids SET seq = greatest(seq, (SELECT max(n) FROM unnest($12::int8[]) AS n))
            WHERE name = 'submissions'
        )
        """,
    ),
    # A join on the number would be planned by statistics, and with stale ones read every row.
    sql.UPDATE_SUBMISSION: _bulk(
        f"""
        UPDATE submissions AS it
        SET (live, started_at, ended_at, {sql.TALLY_COLUMNS})
                = (new.live, new.started_at, new.ended_at, {_NEW_TALLY}),
            skew = CASE WHEN it.ended_at IS DISTINCT FROM new.ended_at
                THEN new.skew ELSE it.skew END
        FROM {{rows}} AS new (live, started_at, ended_at, {sql.TALLY_COLUMNS}, skew, number)
        WHERE it.ctid = (SELECT ctid FROM submissions WHERE number = new.number)
        """,
        _PROGRESS,
    ),
    sql.ADD_EVENT: _bulk(
        """
        WITH taken AS (
            UPDATE last_ids SET seq = seq + cardinality($1::float8[]) WHERE name = 'events'
            RETURNING seq - cardinality($1::float8[]) AS before
        )
        INSERT INTO events (skew, at, number, record, cursor)
        SELECT skew, at, number, record, (SELECT before FROM taken) + place
        FROM {rows} WITH ORDINALITY AS new (skew, at, number, record, place)
        """,
        "float8 float8 int8 bytea",
    ),
    sql.ADD_DEPENDENCY: _insert(sql.ADD_DEPENDENCY, "int8 int8"),
    sql.ADD_LINEAGE: _insert(sql.ADD_LINEAGE, "int8 int8 int8"),
    sql.ADD_RECEIPT: _insert(sql.ADD_RECEIPT, "text text float8 bytea"),
    sql.PUT_JOB: _insert(sql.PUT_JOB, "int8 int8 text bytea"),
}

# SQLite finds rows as they are read. PostgreSQL sends all, so these go on from a lot's last row.
RESUMING: dict[str, Callable[[Any], dict[str, object]]] = {
    sql.ACTIVE: lambda row: {"first": row[0] + 1},
    sql.LIVE_SUBMISSIONS: lambda row: {"first": row[0] + 1},
    sql.OUTLINES: lambda row: {"first": row[0] + 1},
    sql.OUTLINES_BACKWARDS: lambda row: {"last": row[0] - 1},
    sql.OWNED_EVENTS: lambda row: {"after": row[0]},
    sql.PRUNABLE: lambda row: {"number": row[0], "ended": row[1]},
    JOBS_OF_MANY: lambda row: {"number": row[0], "task": row[1]},
}

_PLACEHOLDER = re.compile(r"\?(\d*)|(?<!:):([a-z_]+)")


def bind(statement: str, parameters: Any) -> tuple[str, Any]:
    text, names = _numbered(statement)
    return text, [parameters[name] for name in names] if names else parameters


@lru_cache(maxsize=512)
def _numbered(statement: str) -> tuple[str, list[str]]:
    """With $1 for SQLite's ?, ?1 and :name. No statement has those in a literal."""
    names: list[str] = []
    places = count(1)

    def number(found: re.Match[str]) -> str:
        if not found[2]:
            return f"${found[1] or next(places)}"
        if found[2] not in names:
            names.append(found[2])
        return f"${names.index(found[2]) + 1}"

    text = _OWN.get(statement, statement).replace(sql.BY_LIVE, "").replace(sql.BY_ENDED, "")
    return _PLACEHOLDER.sub(number, text), names
