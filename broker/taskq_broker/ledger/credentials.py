"""Where libpq finds a head's password and certificates. The unit's user has no home folder."""

import os

from taskq_protocol.host.home import Home

_FILES = {
    "PGPASSFILE": "pgpass",
    "PGSERVICEFILE": "pg_service.conf",
    "PGSSLROOTCERT": "root.crt",
    "PGSSLCRL": "root.crl",
    "PGSSLCERT": "postgresql.crt",
    "PGSSLKEY": "postgresql.key",
}


def use_credentials_of(home: Home) -> None:
    """For this process and its children. A file that is not there leaves libpq to its own ways."""
    for variable, name in _FILES.items():
        if os.path.exists(path := home.database_credentials / name):
            os.environ.setdefault(variable, str(path))
