"""Starting the broker on the ledger that its settings name, and restoring that."""

import logging
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from taskq_broker.home_folder import HomeFolder
from taskq_broker.ledger.backup_files import restore_command
from taskq_broker.ledger.credentials import use_credentials_of
from taskq_broker.ledger.engines import require_psycopg
from taskq_broker.ledger.errors import FAILURES, UNAVAILABLE
from taskq_broker.ledger.on_disk import DiskLedger
from taskq_broker.ledger.opening import damaged
from taskq_broker.ledger.restoring import Restored, import_engines, restore_backup
from taskq_broker.serving import Process
from taskq_protocol.errors import ConfigError, Refused
from taskq_protocol.host import locks
from taskq_protocol.host.accounts import actor_name, sudoer, user_name
from taskq_protocol.host.config import load_config
from taskq_protocol.host.daemons import make_public_folder, run_supervised
from taskq_protocol.host.home import Home
from taskq_protocol.wire.codec import Malformed

log = logging.getLogger(__name__)


def serve(home: Home, *, listen: str | None = None, personal: bool = False) -> None:
    """Runs the broker of `home` until SIGTERM or SIGINT."""
    settings = load_config(home.config_file)
    listen = None if personal else listen or settings.broker.listen
    if settings.broker.ledger and not personal:
        require_psycopg()
        from taskq_broker.heads.standing_by import serve_as_head

        serve_as_head(home, settings.broker.ledger, listen, settings)
        return
    process = Process(home, listen, personal=personal)
    ledger = DiskLedger(home.ledger, HomeFolder(home, personal=personal).reclaim)
    try:
        process.serve(ledger, partial(process.load, ledger, settings)).stop()
    except UNAVAILABLE as error:
        raise ConfigError(f"cannot use the ledger {home.ledger}: {error}") from None
    except (*FAILURES, Malformed) as error:
        raise damaged(home.ledger, error) from None
    ledger.close()
    log.info("stopped; jobs run on")


def restore(home: Home, backup: Path | None, *, move: bool = False) -> Restored:
    """Makes `backup` the ledger of `home`, or else moves its queue to the engine that it names."""
    if not move and (backup is None or not backup.exists()):
        raise Refused(
            f"there is no file {backup}" if backup else "name the backup to restore",
            f"run {restore_command(home.ledger)}",
        )
    by = actor_name(user_name(os.geteuid()), sudoer())
    url = load_config(home.config_file).broker.ledger
    if url and backup and home.ledger.exists() and backup.samefile(home.ledger):
        backup = None  # read as a file, it would lack what is in its write-ahead log
    with open(backup, "rb") if backup else nullcontext() as source:
        make_public_folder(home.state)
        home.broker_state.mkdir(mode=0o700, exist_ok=True)
        owner = home.broker_state.stat()
        if os.geteuid() == 0 and owner.st_uid:  # root must not follow what that user left there
            import_engines(home.ledger, url)
            os.setgroups([])
            os.setgid(owner.st_gid)
            os.setuid(owner.st_uid)
            os.environ.pop("HOME", None)  # or libpq would look in root's
        if locks.acquire(home.lock_file("broker")) is None:
            how = "systemctl stop taskq-broker" if home.is_system else "taskq server stop"
            raise Refused("the broker is running", f"stop it first, as with `{how}`")
        use_credentials_of(home)
        return restore_backup(source, home.ledger, by, url)


def main(arguments: list[str]) -> None:
    run_supervised(lambda home: serve(home, personal=True), arguments)
