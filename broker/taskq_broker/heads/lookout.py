"""A standby's watch on the database. It runs in a thread, so that the sockets never wait for it."""

import logging
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from taskq_broker.heads.lease import TRUST_SECONDS, now
from taskq_broker.heads.stepping_down import reap_children
from taskq_broker.ledger.errors import LedgerError
from taskq_broker.ledger.postgresql.leadership import Candidate
from taskq_broker.model.heads import LEASE_SECONDS, NOTE_SECONDS, Head, HeadRecord
from taskq_broker.server.roster import addresses_of, setting_digests
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.clock import read_uptime
from taskq_protocol.host.config import Config
from taskq_protocol.host.systemd import STANDING_BY, TAKING_OVER
from taskq_protocol.wire.keys import KeyPair

log = logging.getLogger(__name__)

_TRY_SECONDS = 0.2
_RECONNECT_SECONDS = 0.5
_REMIND_SECONDS = 600.0
_MARGIN_SECONDS = 0.2
_OUTDATED = "its taskq is older than the ledger, so it cannot lead"


class View(NamedTuple):
    status: str = ""  # empty until the database has been tried
    keys: KeyPair | None = None
    addresses: tuple[str, ...] = ()
    leader: HeadRecord | None = None  # while this head stands by for it


class Stopped(Exception):
    pass


class Lookout:
    def __init__(
        self,
        connect: Callable[[], Candidate],
        record: HeadRecord,
        settings: Config | None,
        reread: Callable[[], Config],
        *,
        is_patient: bool,
    ) -> None:
        """Unless it `is_patient`, a fault of the set-up that it meets at first is raised."""
        self.view = View()
        self.settings = settings  # the last that could be read
        self.heads: list[Head] = []
        self.stopping = threading.Event()
        self._connect, self._record, self._reread = connect, record, reread
        self.is_patient = is_patient
        self._candidate: Candidate | None = None
        self._deadline = math.inf
        self._remind_at = 0.0

    def await_lock(self) -> Candidate:
        """Returns once this head has the lock, and no other can still be serving."""
        while True:
            try:
                self._candidate = self._connect()
                self.is_patient = True
                try:
                    self._stand_by(self._candidate)
                    return self._candidate
                except BaseException:
                    self._candidate.close()
                    raise
                finally:
                    self._deadline = math.inf
            except (LedgerError, ConfigError) as error:
                if isinstance(error, ConfigError) and not self.is_patient:
                    raise
                self.is_patient = True
                self._say(f"waiting for the database: {error}")
            reap_children()
            if self.stopping.wait(_RECONNECT_SECONDS):
                raise Stopped

    def enforce_deadline(self) -> None:
        """From another thread. A frozen server neither answers nor hangs up."""
        if self._candidate and now() > self._deadline:
            self._candidate.cut()

    def _stand_by(self, candidate: Candidate) -> None:
        connected_at, next_note = now(), 0.0
        while not self.stopping.is_set():
            self._deadline = now() + LEASE_SECONDS
            reap_children()
            if is_due := now() >= next_note:
                next_note = now() + NOTE_SECONDS
                problem = self._look(candidate)
            if self.settings and problem != _OUTDATED and candidate.try_lock():
                return self._settle(candidate, is_new=now() - connected_at < LEASE_SECONDS)
            if is_due:
                leader = self._leader()
                self._say(self._status(candidate, leader, problem), leader)
            self.stopping.wait(_TRY_SECONDS)
        candidate.note(replace(self._record, stopped=True, uptime=read_uptime()))
        raise Stopped

    def _look(self, candidate: Candidate) -> str | None:
        """Returns what is wrong with this head."""
        problem = self._read_settings()
        try:
            if candidate.is_outdated():
                problem = _OUTDATED
            digests = setting_digests(self.settings) if self.settings else {}
            self._record = replace(self._record, settings=digests, problem=problem)
            self.heads = candidate.heads()
            keys = candidate.keys() or self.view.keys
            try:  # first, since the leader admits only a key that it finds there
                candidate.note(replace(self._record, uptime=read_uptime()))
            finally:
                addresses = addresses_of(head.record for head in self.heads)
                self.view = self.view._replace(keys=keys, addresses=addresses)
        except LedgerError:
            if candidate.is_lost:
                raise
        return problem

    def _read_settings(self) -> str | None:
        try:
            self.settings = self._reread()
        except ConfigError as error:
            return f"its settings cannot be read: {error.message}"
        return None

    def _settle(self, candidate: Candidate, *, is_new: bool) -> None:
        if candidate.is_outdated():
            raise LedgerError("a newer taskq has just migrated the ledger")
        self._say(TAKING_OVER)
        may_be_serving = any(head.record.term for head in self._others(candidate.heads()))
        # A new connection may be to a replica that was just promoted. Then the last leader still
        # has its server, and learns only by its next note that nothing can be committed there.
        doubt = TRUST_SECONDS + _MARGIN_SECONDS + NOTE_SECONDS * is_new
        if may_be_serving and self.stopping.wait(doubt):
            raise Stopped
        if problem := self._read_settings():
            log.error("%s; leading with those that were read last", problem)

    def _leader(self) -> HeadRecord | None:
        leaders = [it.record for it in self._others(self.heads) if it.record.term and it.is_alive]
        return max(leaders, key=lambda record: record.term or 0, default=None)

    def _status(self, candidate: Candidate, leader: HeadRecord | None, problem: str | None) -> str:
        if problem == _OUTDATED or not self.settings:
            return f"of no use as a standby: {problem}"
        if leader:
            return f"{STANDING_BY}; {leader.name} leads, in term {leader.term}"
        if candidate.holder_awaits_replica():
            return (
                "waiting for the database: it commits nothing until its synchronous replica is back"
            )
        return (
            f"{STANDING_BY}; the lock is held by a broker that is starting or silent, or a restore"
        )

    def _others(self, heads: list[Head]) -> list[Head]:
        return [head for head in heads if head.record.key != self._record.key]

    def _say(self, status: str, leader: HeadRecord | None = None) -> None:
        is_well = status.startswith((STANDING_BY, TAKING_OVER))
        if status != self.view.status or (not is_well and now() > self._remind_at):
            self._remind_at = now() + _REMIND_SECONDS
            log.log(logging.INFO if is_well else logging.ERROR, "%s", status)
        self.view = self.view._replace(status=status, leader=leader)
