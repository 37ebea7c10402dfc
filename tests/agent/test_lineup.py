"""Launches that were sent ahead start in their order."""

from types import SimpleNamespace

from msgspec.structs import replace

from taskq_agent.session.lineup import Lineup
from taskq_protocol.messages.attempts import Allocation, HandedBack
from tests.agent.test_launching import LAUNCH


def test_none_overtakes_one_that_is_handed_back():
    started, told = [], []
    lineup = Lineup(SimpleNamespace(held=list, start=started.append), told.append)
    lineup.take_stock(cpus=1)
    for key, sent_at in {"early": 0.0, "late": 10.0}.items():
        lineup.start(replace(LAUNCH, key=key, allocation=Allocation(cpus=1), ahead=True), sent_at)
    lineup.advance(10.0)
    assert started == []
    assert told == [HandedBack(key, "its turn did not come") for key in ("early", "late")]
