"""The ledger as the leader has it, on the connection that holds the lock."""

import logging
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from taskq_broker.core.changes import Changes
from taskq_broker.ledger import irrevocable, sql, whereabouts
from taskq_broker.ledger.backing_up import mark_as_backup
from taskq_broker.ledger.engines import Writer
from taskq_broker.ledger.errors import Unavailable, Unreachable
from taskq_broker.ledger.irrevocable import Irrevocable
from taskq_broker.ledger.postgresql import copying, schema, statements
from taskq_broker.ledger.postgresql.connecting import Connection, connect, server_of
from taskq_broker.ledger.postgresql.session import Batch, Guard, Session, unguarded
from taskq_broker.ledger.replacing import facts_of
from taskq_broker.ledger.rows import NO_TASK, job_from, submission_from
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.submissions import Submission
from taskq_protocol.errors import ConfigError
from taskq_protocol.wire.codec import pack, unpack
from taskq_protocol.wire.keys import KeyPair

log = logging.getLogger(__name__)

_FIRST_LOT, _LARGEST_LOT = 128, 4096
_PRUNING_SECONDS = 30.0  # a few statements may delete a great many rows


class PostgresLedger(Ledger):
    db: Session
    url: str

    def __init__(
        self, connection: Connection, url: str, path: Path, guard: Guard = unguarded
    ) -> None:
        """`path` is where a SQLite ledger would be. Backups and notes lie beside it."""
        super().__init__(Session(connection, guard), path)
        self.url, self._server = url, server_of(connection)
        with self.db.using(math.inf):
            version = _check(self.db, url, path)
            if not version:
                self._create()
            elif version < schema.VERSION:
                self._migrate(version)
            self._key = self.keys().public
        self._facts = irrevocable.load(path) or Irrevocable()
        self._noted: object = None
        self._note_whereabouts()

    def take_term(self) -> int:
        """Its commit also waits until the replica has all that earlier leaders left."""
        with self.db.transaction():
            term = int(self._value(statements.NEXT_TERM))
        self._facts.add(Irrevocable(last_ids={sql.TERMS: term}))
        self._note_whereabouts()
        return term

    def commit(self, changes: Changes) -> None:
        super().commit(changes)
        if changes.revocations:
            self._note_facts()

    def is_writable(self) -> bool:
        try:
            with self._transaction() as db:
                db.execute(sql.PUT_SETTING, (sql.BALLAST, os.urandom(256 << 10)))
                db.execute(sql.DROP_SETTING, (sql.BALLAST,))
        except Unreachable:
            raise
        except Unavailable:
            return False
        return True

    def tend(self, unfinished: int) -> None:
        self._note_facts()

    def revoked_elsewhere(self) -> set[str]:
        return self._facts.revoked_keys | super().revoked_elsewhere()

    def may_have_uploads(self) -> bool:
        return bool(self._value(statements.ANY_UPLOAD))

    def write_backup(self, target: Path) -> None:
        try:
            own = Session(connect(self.url, **self._server))
        except ConfigError as error:  # as after a change of password, which the leader outlives
            raise Unreachable(error.message) from None
        with closing(own), own.transaction(mode=copying.SNAPSHOT):
            copying.write_copy(own, target)
        mark_as_backup(target)

    def live_submissions(self) -> Iterator[Submission]:
        """Their jobs come together, or a long queue would take a round trip for each."""
        rows = self._scan(sql.LIVE_SUBMISSIONS, {"first": 0})
        while lot := {row[0]: submission_from(row) for row in islice(rows, _LARGEST_LOT)}:
            start = {"numbers": list(lot), "number": 0, "task": NO_TASK}
            for number, own in groupby(self._scan(statements.JOBS_OF_MANY, start), itemgetter(0)):
                lot[number].jobs = {job.task: job for job in (job_from(*row) for row in own)}
            yield from lot.values()

    @contextmanager
    def _transaction(self) -> Iterator[Writer]:
        batch = Batch()
        yield batch
        self.db.commit(batch)

    def _delete_old(self, db: Writer, changes: Changes) -> None:
        assert isinstance(db, Batch)
        if changes.pruned or changes.drop_events_before or changes.drop_receipts_before:
            db.seconds += _PRUNING_SECONDS
        super()._delete_old(db, changes)

    def _prune(self, db: Writer, numbers: list[int]) -> None:
        db.executemany(sql.PASS_ON_CHILDREN, ((number,) for number in numbers))
        for statement in statements.PRUNE:
            db.execute(statement, (numbers,))

    def _scan(self, query: str, parameters: Mapping[str, Any]) -> Iterator[Any]:
        left, lot = parameters.get("most", math.inf), _FIRST_LOT
        limited = query if "most" in parameters else f"{query} LIMIT :most"
        while left:
            rows = self.db.execute(limited, {**parameters, "most": min(lot, left)}).fetchall()
            yield from rows
            if len(rows) < lot:
                return
            parameters = {**parameters, **statements.RESUMING[query](rows[-1])}
            left, lot = left - lot, min(4 * lot, _LARGEST_LOT)

    def _create(self) -> None:
        try:
            with self.db.transaction(math.inf):
                schema.migrate(self.db, 0)
                self.db.execute(sql.PUT_SETTING, (sql.KEYS, pack(KeyPair.generate())))
        except ConfigError:  # no queue can be there, so nothing bars the way back to SQLite
            with suppress(OSError):
                whereabouts.forget(self.path)
            raise
        log.warning("%s had no ledger, so this is a new and empty queue", self.url)

    def _migrate(self, version: int) -> None:
        with self.db.transaction(math.inf):
            backup = self.path.with_name(f"ledger-v{version}.backup")
            copying.write_copy(self.db, backup)
            mark_as_backup(backup)
            log.info("migrating the ledger from version %d; a backup is in %s", version, backup)
            schema.migrate(self.db, version)

    def _note_whereabouts(self) -> None:
        with suppress(OSError):  # a head with a full disk can still lead
            note = whereabouts.Note(self.url, self._key, self.last_id(sql.TERMS))
            whereabouts.save(self.path, note)

    def _note_facts(self) -> None:
        """The database has them. This is for a restore after the database itself is lost."""
        self._facts.add(facts_of(self))
        if (essence := self._facts.essence()) != self._noted:
            with suppress(OSError):
                irrevocable.save(self.path, self._facts)
                self._noted = essence


def check_standby(connection: Connection, url: str, path: Path) -> None:
    """Raises ConfigError now for what would keep this head from leading later."""
    _check(Session(connection), url, path)


def _check(session: Session, url: str, path: Path) -> int:
    """Returns the schema's version."""
    found = whereabouts.Note(url)
    if version := schema.usable_version(session, url):
        stored = Ledger(session, path)
        if moved_to := stored.setting(sql.MOVED_TO):
            raise ConfigError(
                f"the queue has been moved from {url} to {unpack(moved_to, str)}",
                "there, take `ledger` out of config.toml, or run `taskq restore --move`",
            )
        found.key, found.term = stored.keys().public, stored.last_id(sql.TERMS)
    whereabouts.check_for_postgresql(path, found)
    with suppress(OSError):
        whereabouts.save(path, found)
    return version
