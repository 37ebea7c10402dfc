"""Connecting to the server that takes writes, with no reliance on its defaults."""

import ipaddress
import logging
import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from taskq_broker.ledger.errors import Unreachable
from taskq_broker.ledger.postgresql.adapting import adapt
from taskq_protocol.errors import ConfigError

Connection = psycopg.Connection[Any]

SCHEMA = "taskq"
LOCK = 0x74736B71  # the advisory lock of whoever may write the ledger

_OLDEST = 17  # for transaction_timeout
# Unless the URL has its own. A cut cable must not hold a backup or an upload for hours.
_DEFAULTS = {
    "connect_timeout": "3",
    "fallback_application_name": "taskq",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
}
_SETTINGS = f"""
    SET search_path = {SCHEMA};
    SET default_transaction_isolation = 'read committed';
    SET client_min_messages = warning;  -- one tells of a commit that its replica may lack
    SET statement_timeout = 0; SET lock_timeout = 0; SET transaction_timeout = 0;
    SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = '60s';  -- or a frozen head would keep its locks

    -- Every statement is written for an index, and statistics lag behind a large array.
    SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET jit = off; SET max_parallel_workers_per_gather = 0;

    SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
        WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)
"""
# libpq gives no code for a failure to connect. One that is not known here is waited out.
_PASSING = "refused|timeout|timed out|starting up|shutting down|read-only|unreachable|No route"
_LASTING = {
    "does not support SSL": "jobs' environments are secrets: turn on `ssl` there, "
    "or choose an sslmode in the URL",
    "password|authentication failed": "put it in postgresql/pgpass beside config.toml "
    "(or ~/.pgpass, or PGPASSFILE), with mode 600",
    "pg_hba.conf": "let this head in, in the server's pg_hba.conf",
    "certificate": "put the server's authority in postgresql/root.crt beside config.toml, "
    "or check sslrootcert, sslcert and sslkey, which the broker's user must read",
    "does not exist|permission denied|not permitted": "make a role that may log in, "
    "and a database that it owns",
    "invalid .* value|definition of service": "check `ledger` in config.toml",
}

# It warns of each pipeline that it ends after an error, which we report ourselves.
logging.getLogger("psycopg").setLevel(logging.ERROR)


def connect(url: str, **instead: Any) -> Connection:
    """Raises Unreachable for what may pass, and ConfigError for what will not."""
    try:
        connection = psycopg.connect(
            **options_for(url) | instead, autocommit=True, cursor_factory=psycopg.RawCursor
        )
    except psycopg.Error as error:
        raise _failure(url, error) from None
    try:
        if (version := connection.info.server_version // 10_000) < _OLDEST:
            raise ConfigError(
                f"{url} is PostgreSQL {version}, and the ledger needs {_OLDEST} or newer",
                "an older one cannot take the lock from a frozen broker; upgrade it",
            )
        _refuse_a_pooler(connection, url)  # before any setting is left in a session of its
        connection.execute(_SETTINGS)
    except BaseException as error:
        connection.close()
        if isinstance(error, psycopg.Error):
            raise _failure(url, error) from None
        raise
    adapt(connection)
    return connection


def server_of(connection: Connection) -> dict[str, object]:
    """Options to read from that very server, even once it takes no writes."""
    info = connection.info
    where = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
    return where | {"target_session_attrs": "primary"}


def options_for(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError) as error:
        raise ConfigError(f"libpq cannot read `ledger`: {in_a_line(error)}") from None

    def chosen(key: str) -> str:
        return str(given.get(key) or os.environ.get(f"PG{key.upper()}", ""))

    # A read-only replica would grant the same lock.
    options = _DEFAULTS | given | {"target_session_attrs": "read-write", "client_encoding": "UTF8"}
    hosts = f"{chosen('host')},{chosen('hostaddr')}".split(",")
    if chosen("sslmode") or chosen("sslrootcert") == "system":  # which means verify-full
        return options
    if chosen("service"):  # whose file may choose one, and ranks above only the environment
        os.environ["PGSSLMODE"] = "require"
    elif not all(map(_is_here, hosts)):
        options["sslmode"] = "require"
    return options


def in_a_line(error: Exception) -> str:
    """Without the server's details, which may quote a row."""
    primary = isinstance(error, psycopg.Error) and error.diag.message_primary
    return " ".join((primary or str(error)).split())


def _refuse_a_pooler(connection: Connection, url: str) -> None:
    """One would keep the session that has the lock, and lend it to others. It makes up the pid."""
    if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
        raise ConfigError(
            f"{url} is a connection pooler, through which two brokers could lead",
            "give the address of PostgreSQL itself",
        )


def _is_here(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("", "localhost") or host[0] in "/@"


def _failure(url: str, error: psycopg.Error) -> Exception:
    cause = in_a_line(error)
    message = f"cannot connect to {url}: {cause.removeprefix('connection failed: ')}"
    for sign, hint in _LASTING.items():
        if re.search(sign, cause) and not re.search(_PASSING, cause):
            return ConfigError(message, hint)
    return Unreachable(message)
