"""The URL of a ledger in PostgreSQL. No error quotes it, since it may hold a password."""

import re
from urllib.parse import unquote

from taskq_protocol.errors import InvalidInput
from taskq_protocol.values.lookalikes import plain

_SECRET = r"(?i)(pass(word|wd)?|pwd|secret|scram_\w+_key)\s*="


def parse_database_url(value: object) -> str:
    url = plain(value) if isinstance(value, str) else ""
    scheme, _, rest = url.partition("://")
    # Up to the last @, since a password may hold any of the characters that end a host's name.
    user = unquote(rest.rpartition("@")[0])
    if ":" in user or "://" in unquote(rest) or re.search(_SECRET, unquote(url)):
        raise InvalidInput(
            "it holds a password, and everyone can read this file",
            "put that in libpq's password file, and write any other @ than the user's as %40",
        )
    if scheme not in ("postgresql", "postgres") or not url.isprintable() or " " in url:
        raise InvalidInput(
            "it is not a PostgreSQL URL",
            'write "postgresql://USER@HOST/DATABASE", or leave the key out for SQLite',
        )
    return url
