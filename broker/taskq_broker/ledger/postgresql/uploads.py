"""Uploads in PostgreSQL, where they outlast any head."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from threading import Semaphore

from taskq_broker.ledger.postgresql.connecting import LOCK, connect
from taskq_broker.ledger.postgresql.copying import SNAPSHOT, in_lots
from taskq_broker.ledger.postgresql.session import Session
from taskq_broker.ledger.upload_store import UploadStore, tokens_of

_CONNECTIONS = 24  # of a server's usual 100, so that heads can always get in
_NAMES = "SELECT DISTINCT owner FROM upload_manifests"
_WITH_UPLOADS = "SELECT template FROM submissions WHERE position('upload'::bytea IN template) > 0"


class PostgresStore(UploadStore):
    _db: Session

    def __init__(self, session: Session, name: str, quota: int) -> None:
        self._db, self._name, self._quota = session, name, quota
        session.execute("SELECT set_config('taskq.owner', ?, false)", (name,))

    def _require_room(self, size: int) -> None:
        """A server does not tell what its disk has free."""

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._db.transaction():
            self._db.execute(f"SELECT pg_advisory_xact_lock({LOCK}, hashtext(?))", (self._name,))
            yield


class SessionStores:
    """On one connection, one at a time."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def names(self) -> list[str]:
        return [name for (name,) in self._session.execute(_NAMES)]

    def open(self, name: str, quota: int = 0) -> AbstractContextManager[UploadStore]:
        return nullcontext(PostgresStore(self._session, name, quota))


class PostgresStores:
    """Each that is open has a connection of its own."""

    def __init__(self, url: str) -> None:
        self._url, self._connections = url, Semaphore(_CONNECTIONS)

    def names(self) -> list[str]:
        with self._session() as session:
            return SessionStores(session).names()

    @contextmanager
    def open(self, name: str, quota: int = 0) -> Iterator[UploadStore]:
        with self._session() as session:
            yield PostgresStore(session, name, quota)

    def tokens(self) -> set[str]:
        with self._session() as session, session.transaction(mode=SNAPSHOT):
            return tokens_of(row for rows in in_lots(session, _WITH_UPLOADS) for row in rows)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with self._connections, closing(Session(connect(self._url))) as session:
            yield session
