"""What `install broker` does more for a ledger in PostgreSQL."""

import os
import pwd
import stat
import time

from taskq_cli.installing.ownership import require_roots
from taskq_cli.installing.unit import Unit
from taskq_protocol.errors import TaskqError
from taskq_protocol.host.home import Home
from taskq_protocol.host.systemd import LEADING, STANDING_BY, TAKING_OVER

_PATIENCE_SECONDS = 5.0


def hand_over_credentials(home: Home, user: str) -> None:
    """The folder stays root's, so that the broker cannot plant a link for root to follow."""
    folder, account = home.database_credentials, pwd.getpwnam(user)
    require_roots(folder)
    folder.mkdir(exist_ok=True)
    os.chown(folder, 0, account.pw_gid)
    folder.chmod(0o750)
    for path in folder.iterdir():
        if stat.S_ISREG(path.lstat().st_mode):  # a link may lead to what others need too
            path.chmod(0o600)
            os.chown(path, account.pw_uid, account.pw_gid)


def await_role(broker: Unit) -> None:
    """The broker would wait for its database for ever, but whoever installs it must be told."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (status := broker.show("StatusText")).startswith((LEADING, STANDING_BY)):
        if status == TAKING_OVER and broker.show("SubState") == "running":  # it may be migrating
            deadline = time.monotonic() + _PATIENCE_SECONDS
        elif time.monotonic() > deadline:
            raise TaskqError(
                f"{broker.name} " + (f"is {status}" if status else "does not stay up"),
                f"check `ledger` and the database, and see `journalctl -u {broker.name}`",
            )
        time.sleep(0.1)


def stands_by(broker: Unit) -> bool:
    return broker.show("StatusText").startswith(STANDING_BY)
