"""What each broker notes of itself in a ledger that several share, and what the server says."""

from typing import NamedTuple

from msgspec import Struct

from taskq_protocol.host.clock import Uptime

# The server ends a session that is idle or in one transaction for so long, which frees its lock.
LEASE_SECONDS = 5.0
NOTE_SECONDS = 1.0


class HeadRecord(Struct, frozen=True, kw_only=True):
    name: str
    place: str  # a digest of its machine and its home
    address: str | None = None
    standby_key: str | None = None  # the public half of the one that it forwards calls with
    version: str = ""
    settings: dict[str, str] = {}  # a digest of each that is not at its default
    problem: str | None = None  # why it could not lead as it should
    term: int | None = None  # in which it leads, or did when it was last heard of
    stopped: bool = False
    uptime: Uptime | None = None

    @property
    def key(self) -> str:
        return f"{self.place} {self.address or ''}"


class Head(NamedTuple):
    record: HeadRecord
    silence: float  # since it was noted, by the database's clock

    @property
    def is_alive(self) -> bool:
        return not self.record.stopped and abs(self.silence) < LEASE_SECONDS + NOTE_SECONDS


class Replica(NamedTuple):
    name: str
    sync_state: str | None  # which only a role with pg_read_all_stats is shown


class Replication(NamedTuple):
    synchronous_names: str  # the server's `synchronous_standby_names`
    replicas: list[Replica]
    idle_slots: list[str]  # of replicas that are away
    fsync: bool
    autovacuum: bool = True
