"""The schema in PostgreSQL. It has SQLite's tables and columns, under the same version numbers.

A released step is never edited: add the next one, here and in `migrations.py`.
"""

import math
import re

import psycopg

from taskq_broker.ledger import sql
from taskq_broker.ledger.errors import LedgerError
from taskq_broker.ledger.postgresql.connecting import SCHEMA, Connection
from taskq_broker.ledger.postgresql.session import Session
from taskq_protocol.errors import ConfigError

_TEXT = 'text COLLATE "C"'
_OWNER = f"owner {_TEXT} NOT NULL DEFAULT current_setting('taskq.owner')"
_OWNED = "WHERE owner = current_setting('taskq.owner')"

MIGRATIONS = {
    6: f"""
    CREATE TABLE taskq_version (version bigint NOT NULL);
    INSERT INTO taskq_version VALUES (0);
    CREATE TABLE last_ids (name {_TEXT} PRIMARY KEY, seq bigint NOT NULL) WITH (fillfactor = 10);
    INSERT INTO last_ids VALUES ('submissions', 0), ('events', 0), ('{sql.TERMS}', 0);

    CREATE TABLE submissions (
        number bigint PRIMARY KEY,
        live boolean NOT NULL,
        started_at float8,
        ended_at float8,
        pending bigint NOT NULL,
        running bigint NOT NULL,
        succeeded bigint NOT NULL,
        failed bigint NOT NULL,
        cancelled bigint NOT NULL,
        started bigint NOT NULL,
        never_started bigint NOT NULL,
        "user" {_TEXT} NOT NULL,
        submitted_at float8 NOT NULL,
        environment bytea NOT NULL,
        template bytea NOT NULL,
        skew float8 NOT NULL
    );
    CREATE INDEX live_submissions ON submissions (number) WHERE live;
    CREATE INDEX submissions_by_environment ON submissions (environment);
    CREATE INDEX submissions_by_user ON submissions ("user", number);
    CREATE INDEX ended_submissions ON submissions ((ended_at - skew), number)
        WHERE ended_at IS NOT NULL;

    CREATE TABLE jobs (
        number bigint, task bigint, state {_TEXT} NOT NULL, record bytea NOT NULL,
        PRIMARY KEY (number, task)
    );
    CREATE TABLE dependencies (target bigint, dependent bigint, PRIMARY KEY (target, dependent));
    CREATE TABLE environments (digest bytea PRIMARY KEY, variables bytea NOT NULL);
    CREATE TABLE nodes (name {_TEXT} PRIMARY KEY, record bytea NOT NULL);
    CREATE TABLE members (key {_TEXT} PRIMARY KEY, record bytea NOT NULL);
    CREATE TABLE settings (name {_TEXT} PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE bookings (id bigint PRIMARY KEY, record bytea NOT NULL);
    CREATE TABLE receipts (
        call {_TEXT}, "user" {_TEXT}, written_at float8 NOT NULL, reply bytea NOT NULL,
        PRIMARY KEY (call, "user")
    );
    CREATE INDEX receipts_by_age ON receipts (written_at);

    CREATE TABLE events (
        cursor bigint PRIMARY KEY, at float8 NOT NULL, number bigint, record bytea NOT NULL,
        skew float8 NOT NULL
    );
    CREATE INDEX events_by_submission ON events (number, cursor);

    CREATE TABLE lineage (child bigint PRIMARY KEY, parent bigint NOT NULL, task bigint NOT NULL);
    CREATE INDEX lineage_by_parent ON lineage (parent, child);
    CREATE INDEX lineage_by_task ON lineage (parent, task, child);

    CREATE TABLE notices (
        id bigint PRIMARY KEY,
        number bigint NOT NULL,
        "user" {_TEXT} NOT NULL,
        occasion {_TEXT} NOT NULL,
        lane bigint NOT NULL,
        waiting boolean NOT NULL,
        due float8,
        record bytea NOT NULL
    );
    CREATE INDEX notices_by_submission ON notices (number, id);
    CREATE INDEX waiting_notices ON notices ("user", due, id, lane) WHERE waiting;
    CREATE TABLE notice_jobs (id bigint PRIMARY KEY, job bytea NOT NULL);

    CREATE TABLE gpu_time (
        day bigint, "user" {_TEXT}, project {_TEXT}, node {_TEXT},
        allocated float8 NOT NULL, measured float8 NOT NULL, used float8 NOT NULL,
        PRIMARY KEY (day, "user", project, node)
    );
    CREATE TABLE spending (
        month bigint, project {_TEXT}, gpu_seconds float8 NOT NULL, PRIMARY KEY (month, project)
    );

    -- Through the views, a session sees the uploads of one user as it would that one's file.
    CREATE TABLE upload_holds (
        {_OWNER}, token {_TEXT}, digest {_TEXT} NOT NULL, at float8, PRIMARY KEY (owner, token)
    );
    CREATE TABLE upload_manifests (
        {_OWNER}, digest {_TEXT}, packed bytea NOT NULL, PRIMARY KEY (owner, digest)
    );
    CREATE TABLE upload_needs (
        {_OWNER}, digest bytea, size bigint, users bigint, PRIMARY KEY (owner, digest)
    );
    CREATE TABLE upload_chunks (
        {_OWNER}, digest bytea, data bytea NOT NULL, PRIMARY KEY (owner, digest)
    );
    ALTER TABLE upload_chunks ALTER data SET STORAGE EXTERNAL;
    CREATE VIEW holds AS SELECT token, digest, at FROM upload_holds {_OWNED};
    CREATE VIEW manifests AS SELECT digest, packed FROM upload_manifests {_OWNED};
    CREATE VIEW needs AS SELECT digest, size, users FROM upload_needs {_OWNED};
    CREATE VIEW chunks AS SELECT digest, data FROM upload_chunks {_OWNED};
    """,
}
VERSION = max(MIGRATIONS)

_TABLES = re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS.values()))
_RIGHTS_HINT = "use the role that made the ledger; a new one needs a database that the role owns"


def stored_version(connection: Connection) -> int:
    """Zero where there is no ledger. It needs no lock."""
    try:
        if not _finds(connection, "to_regclass", f"{SCHEMA}.taskq_version"):
            return 0
        return int(connection.execute("SELECT version FROM taskq_version").fetchall()[0][0])
    except psycopg.errors.InsufficientPrivilege as error:
        raise _no_right(connection, error.diag.message_primary) from None


def usable_version(session: Session, url: str) -> int:
    """As `stored_version`, but only of one that this code and role can write."""
    with session.using():
        version = stored_version(session.connection)
        if version > VERSION:
            raise ConfigError(f"the ledger {url} was written by a newer taskq", "upgrade taskq")
        denied = session.connection.execute(
            """
            SELECT relname FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS it
            WHERE relnamespace = to_regnamespace($1) AND relname = ANY($2)
                AND NOT has_table_privilege(oid, it)
            """,
            (SCHEMA, _TABLES if version else []),
        ).fetchone()
    if denied:
        raise _no_right(session.connection, f"it may not write to {SCHEMA}.{denied[0]}")
    return version


def migrate(session: Session, version: int) -> None:
    """Within a transaction, by the holder of the lock."""
    connection = session.connection
    try:
        with session.using(math.inf):
            if not _finds(connection, "to_regnamespace", SCHEMA):
                connection.execute(f"CREATE SCHEMA {SCHEMA}")
            for step in range(max(version + 1, min(MIGRATIONS)), VERSION + 1):
                connection.execute(MIGRATIONS[step])
                connection.execute("UPDATE taskq_version SET version = $1", [step])
    except LedgerError as error:
        if isinstance(error.__cause__, psycopg.errors.DuplicateTable):
            raise ConfigError(
                f"the schema {SCHEMA} in the database {connection.info.dbname} is not a ledger's: "
                f"{error}. It has been left as it is",
                "give taskq a database of its own",
            ) from None
        denials = psycopg.errors.InsufficientPrivilege, psycopg.errors.InvalidSchemaName
        if isinstance(error.__cause__, denials):
            raise _no_right(connection, error) from None
        raise


def _finds(connection: Connection, function: str, name: str) -> bool:
    return bool(connection.execute(f"SELECT {function}($1)", [name]).fetchall()[0][0])


def _no_right(connection: Connection, cause: object) -> ConfigError:
    role, database = connection.info.user, connection.info.dbname
    message = f"the role {role} lacks a right in the database {database}: {cause}"
    return ConfigError(message, _RIGHTS_HINT)
