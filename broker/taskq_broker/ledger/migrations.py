"""The schema, as numbered steps. A released step is never edited: add the next one.

Each also takes its like in `postgresql/schema.py`.
"""

import sqlite3

from taskq_broker.ledger.engines import Database

# "tskq", so that no other program's database is taken for a ledger.
APPLICATION_ID = 0x74736B71

# Blobs are msgpack. Users' text lives only in them, since it need not be UTF-8.
MIGRATIONS = [
    """
    CREATE TABLE submissions (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        live INTEGER NOT NULL,
        started_at REAL,
        ended_at REAL,
        pending INTEGER NOT NULL,
        running INTEGER NOT NULL,
        succeeded INTEGER NOT NULL,
        failed INTEGER NOT NULL,
        cancelled INTEGER NOT NULL,
        started INTEGER NOT NULL,
        never_started INTEGER NOT NULL,
        user TEXT NOT NULL,
        submitted_at REAL NOT NULL,
        environment BLOB NOT NULL,
        template BLOB NOT NULL
    );
    CREATE INDEX live_submissions ON submissions (number) WHERE live;
    CREATE INDEX submissions_by_environment ON submissions (environment);
    CREATE INDEX ended_submissions ON submissions (ended_at) WHERE ended_at IS NOT NULL;

    CREATE TABLE jobs (
        number INTEGER NOT NULL,
        task INTEGER NOT NULL,  -- -1 outside an array
        state TEXT NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (number, task)
    ) WITHOUT ROWID;

    CREATE TABLE dependencies (
        target INTEGER NOT NULL,
        dependent INTEGER NOT NULL,
        PRIMARY KEY (target, dependent)
    ) WITHOUT ROWID;

    CREATE TABLE environments (digest BLOB PRIMARY KEY, variables BLOB NOT NULL);
    CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL);

    CREATE TABLE members (key TEXT PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value BLOB NOT NULL);

    CREATE TABLE gpu_time (
        day INTEGER NOT NULL,  -- since the epoch
        user TEXT NOT NULL,
        allocated REAL NOT NULL,
        measured REAL NOT NULL,
        used REAL NOT NULL,
        PRIMARY KEY (day, user)
    ) WITHOUT ROWID;

    CREATE TABLE receipts (
        call TEXT NOT NULL,
        user TEXT NOT NULL,
        written_at REAL NOT NULL,
        reply BLOB NOT NULL,
        PRIMARY KEY (call, user)
    ) WITHOUT ROWID;
    """,
    """
    CREATE TABLE events (
        cursor INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        number INTEGER,  -- of the submission, if it tells of a job
        record BLOB NOT NULL,
        skew REAL NOT NULL DEFAULT 0  -- to be taken from `at`, for steady time
    );
    CREATE INDEX events_by_submission ON events (number);

    ALTER TABLE submissions ADD COLUMN skew REAL NOT NULL DEFAULT 0;  -- likewise, from ended_at
    DROP INDEX ended_submissions;
    CREATE INDEX ended_submissions ON submissions (ended_at - skew) WHERE ended_at IS NOT NULL;
    """,
    """
    CREATE INDEX submissions_by_user ON submissions (user);

    CREATE TABLE lineage (
        child INTEGER PRIMARY KEY,
        parent INTEGER NOT NULL,  -- or, once that has been pruned, the nearest above it
        task INTEGER NOT NULL  -- the parent's
    );
    CREATE INDEX lineage_by_parent ON lineage (parent);
    CREATE INDEX lineage_by_task ON lineage (parent, task);
    """,
    """
    CREATE TABLE notices (
        id INTEGER PRIMARY KEY,
        number INTEGER NOT NULL,  -- of the submission
        user TEXT NOT NULL,
        occasion TEXT NOT NULL,
        lane INTEGER NOT NULL,  -- a hash of its target
        waiting INTEGER NOT NULL,
        due REAL,  -- in steady time; of one that waits, NULL while a node has it
        record BLOB NOT NULL
    );
    CREATE INDEX notices_by_submission ON notices (number);
    CREATE INDEX waiting_notices ON notices (user, due, id, lane) WHERE waiting;

    CREATE TABLE notice_jobs (id INTEGER PRIMARY KEY, job BLOB NOT NULL);  -- while the notice waits
    """,
    """
    ALTER TABLE gpu_time RENAME TO gpu_time_by_user;
    CREATE TABLE gpu_time (
        day INTEGER NOT NULL,  -- since the epoch
        "user" TEXT NOT NULL,
        project TEXT NOT NULL DEFAULT '',
        node TEXT NOT NULL DEFAULT '',
        allocated REAL NOT NULL,
        measured REAL NOT NULL,
        used REAL NOT NULL,
        PRIMARY KEY (day, "user", project, node)
    ) WITHOUT ROWID;
    INSERT INTO gpu_time (day, "user", allocated, measured, used)
        SELECT day, "user", allocated, measured, used FROM gpu_time_by_user;
    DROP TABLE gpu_time_by_user;

    CREATE TABLE spending (
        month INTEGER NOT NULL,  -- as in 203001, in the broker's time zone
        project TEXT NOT NULL,
        gpu_seconds REAL NOT NULL,
        PRIMARY KEY (month, project)
    ) WITHOUT ROWID;
    """,
    """
    CREATE TABLE bookings (id INTEGER PRIMARY KEY, record BLOB NOT NULL);
    """,
]


def version_of(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection, up_to: int | None = None) -> None:
    """Each step is one transaction, so a crash leaves a whole version behind."""
    for version in range(version_of(db) + 1, (up_to or len(MIGRATIONS)) + 1):
        db.executescript(
            f"BEGIN; {MIGRATIONS[version - 1]}"
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}; COMMIT;"
        )
