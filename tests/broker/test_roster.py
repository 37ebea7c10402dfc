"""How soon the leader knows of a standby."""

from contextlib import closing, nullcontext

from taskq_broker.ledger.postgresql.leadership import Candidate
from taskq_broker.ledger.postgresql.ledger import PostgresLedger
from taskq_broker.model.heads import HeadRecord
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_broker.server.roster import Roster
from taskq_protocol.host.clock import Uptime
from taskq_protocol.host.config import Config

OWN = HeadRecord(name="a", place="a", address="tcp://a:7570", term=1)
NEW = HeadRecord(name="b", place="b", address="tcp://b:7570", standby_key="b" * 64)


def test_standby_is_known_from_its_first_handshake(database, tmp_path):
    with closing(Candidate(database)) as leader, closing(Candidate(database)) as standby:
        for candidate in (leader, standby):
            candidate.allow(600)  # nothing renews their leases
        ledger = PostgresLedger(leader.connection, database, tmp_path / "ledger.db")
        leader.make_heads()
        broker = Broker(ledger, Config(), Instant(1e9, 0.0, Uptime("boot", 0.0)), OWN.address)
        broker.handler.roster = Roster(leader, nullcontext, OWN, Config())
        standby.note(NEW)
        assert broker.admits(NEW.standby_key)
        assert broker.cluster.heads.addresses == (OWN.address, NEW.address)
        assert not broker.admits("c" * 64)
