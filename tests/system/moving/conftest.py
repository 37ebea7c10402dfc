import pytest

from tests.system.moving.heads import Heads


@pytest.fixture
def heads(database, sandbox):
    return Heads(sandbox, database)
