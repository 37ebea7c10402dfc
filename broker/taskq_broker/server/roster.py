"""What the leader knows of the brokers that share its database."""

import hashlib
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING

from msgspec.structs import asdict, replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.ledger.errors import LedgerError
from taskq_broker.model.heads import Head, HeadRecord, Replication
from taskq_protocol.errors import Refused
from taskq_protocol.host.clock import read_uptime
from taskq_protocol.host.config import BrokerConfig, Config
from taskq_protocol.messages import events
from taskq_protocol.messages.administration import Done
from taskq_protocol.messages.heads import HeadInfo, HeadRole
from taskq_protocol.values.units import format_duration

if TYPE_CHECKING:
    from taskq_broker.ledger.postgresql.leadership import Candidate

PREFIX = "head:"
_OF_ONE_HEAD = ("listen", "ledger")
_GLANCE_SECONDS = 0.1


class Roster:
    def __init__(
        self,
        candidate: "Candidate",
        guard: Callable[[], AbstractContextManager[None]],
        own: HeadRecord,
        settings: Config,
    ) -> None:
        """`own` has the term."""
        self._candidate, self._guard = candidate, guard
        self.own = replace(own, settings=setting_digests(settings))
        self.term, self.began = own.term or 0, self._database_time()
        self.others: list[Head] = []
        self.records: tuple[HeadRecord, ...] = ()  # of all, with the leader's first
        self._settings = settings
        self._were_up: set[str] | None = None
        self._next_glance = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Notes this head and reads the others. The lease's thread does so each second."""
        with self._guard():
            self._candidate.note(replace(self.own, uptime=read_uptime()))
            heads = self._read()
            living = [self.own, *(head.record for head in heads if self.stands_by(head))]
            for head in [each for each in heads if not each.is_alive]:
                if any(_takes_the_place_of(each, head.record) for each in living):
                    self._candidate.forget(head.record)
                    heads.remove(head)
            self._take(heads)

    def glance(self) -> None:
        """For a key that is unknown, and may be that of a standby which has just started."""
        if time.monotonic() >= self._next_glance:
            with suppress(LedgerError), self._guard():
                self._take(self._read())
            self._next_glance = time.monotonic() + _GLANCE_SECONDS

    def resign(self) -> None:
        """Once nothing more can be sent. The next leader then need not wait."""
        with self._guard():
            self.own = replace(self.own, term=None, stopped=True)
            self._candidate.note(replace(self.own, uptime=read_uptime()))

    def stands_by(self, head: Head) -> bool:
        return head.is_alive and not head.record.term

    def tend(self, cluster: Cluster) -> None:
        """Within a round."""
        if cluster.settings is not self._settings:
            self._settings = cluster.settings
            self.own = replace(self.own, settings=setting_digests(cluster.settings))
        others = self.others
        up = {head.record.key for head in others if self.stands_by(head)}
        if self._were_up is None:
            cluster.record(events.TermBegan(self.own.name, self.own.address, self.term))
            self._were_up = up | {it.record.key for it in others if it.record.term == self.term - 1}
        for record, _ in others:
            if (record.key in up) != (record.key in self._were_up):
                kind = events.HeadUp if record.key in up else events.HeadDown
                cluster.record(kind(record.name, record.address))
        self._were_up = up

    def views(self, others: Iterable[Head] | None = None) -> tuple[HeadInfo, ...]:
        leader = replace(_view(self.own, "leader", None), term=self.term)
        return leader, *map(self._view_of_other, self.others if others is None else others)

    def replication(self) -> Replication:
        with self._guard():
            return self._candidate.replication()

    def forget(self, cluster: Cluster, name: str, by: str) -> Done:
        """`name` is a head's own, or its address."""
        with self._guard():
            everyone = [Head(self.own, 0), *self.others]
            named = [head for head in everyone if name in (head.record.name, head.record.address)]
            gone = [head for head in named if head.record is not self.own]
            gone = [head for head in gone if not self.stands_by(head)]
            if not named:
                raise Refused(f"there is no head named {name}", "see `taskq nodes --heads`")
            if not gone:
                raise Refused(f"the broker of {name} is running", "`taskq uninstall broker` there")
            for record, _ in gone:
                self._candidate.forget(record)
                cluster.record(events.HeadForgotten(record.name, record.address, by))
            self._take([head for head in self.others if head not in gone])
            cluster.head_records = self.records
        return Done(f"forgot head {name}; it can come back for as long as the database lets it in")

    def _database_time(self) -> float:
        with self._guard():
            return self._candidate.time()

    def _read(self) -> list[Head]:
        return [head for head in self._candidate.heads() if head.record.key != self.own.key]

    def _take(self, others: list[Head]) -> None:
        self.others, self.records = others, (self.own, *(head.record for head in others))

    def _view_of_other(self, head: Head) -> HeadInfo:
        if self.stands_by(head):
            return _view(head.record, "standby", head.record.problem)
        how = "stopped" if head.record.stopped else "silent"
        return _view(head.record, "down", f"{how} for {format_duration(max(0, head.silence))}")


def addresses_of(records: Iterable[HeadRecord]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (record.address for record in records))))


def setting_digests(settings: Config) -> dict[str, str]:
    """Of those that every head should share. Defaults are left out, as versions differ in keys."""
    defaults = asdict(BrokerConfig())
    values = {
        f"broker.{key}": sorted(value.items()) if isinstance(value, dict) else value
        for key, value in asdict(settings.broker).items()
        if key not in _OF_ONE_HEAD and value != defaults[key]
    }
    if settings.broker.admins:
        values["broker.admins"] = sorted(settings.broker.admins)
    if settings.projects:  # their order counts
        values["[projects]"] = settings.projects
    if settings.users:
        values["[users]"] = sorted(settings.users.items())
    return {key: hashlib.sha256(ascii(it).encode()).hexdigest()[:12] for key, it in values.items()}


def _takes_the_place_of(living: HeadRecord, dead: HeadRecord) -> bool:
    """As after a change of `listen`, or a new machine under the old name."""
    return living.place == dead.place or bool(dead.address and living.address == dead.address)


def _view(record: HeadRecord, role: HeadRole, message: str | None) -> HeadInfo:
    return HeadInfo(
        name=record.name, role=role, address=record.address, version=record.version, message=message
    )
