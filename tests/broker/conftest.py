"""A test that takes `ledger` runs on both engines."""

from contextlib import closing

import pytest

from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from tests.harness.ledgers import in_postgresql


@pytest.fixture(params=["sqlite", "postgresql"])
def engine(request):
    return request.param


@pytest.fixture
def ledger(engine, tmp_path, request):
    path = tmp_path / "ledger.db"
    if engine == "sqlite":
        opened = Ledger(open_database(path), path)
    else:
        opened = in_postgresql(request.getfixturevalue("database"), tmp_path)
    with closing(opened):
        yield opened
