"""Fixtures by which the tests of a module share one cluster, since it costs more than they do.

A module imports all four. None of its tests may change the cluster, or count on an empty history.
"""

import pytest

from tests.harness.cluster import Cluster, cancel_all
from tests.harness.postgresql import use_chosen_engine
from tests.harness.sandbox import entered_sandbox


@pytest.fixture(scope="module")
def sandbox(tools, request):
    with pytest.MonkeyPatch.context() as monkeypatch, entered_sandbox(tools, monkeypatch) as box:
        use_chosen_engine(box, request)
        yield box


@pytest.fixture(scope="module")
def cluster(sandbox):
    return Cluster(sandbox)


@pytest.fixture(scope="module")
def node(cluster):
    return cluster.add_node()


@pytest.fixture(autouse=True)
def own_work(sandbox, cluster, monkeypatch):
    """Each test has an empty `work` folder, and leaves no job running for the next."""
    work = sandbox.numbered_folder("work")
    monkeypatch.setattr(sandbox, "work", work)
    monkeypatch.setattr(cluster, "work", work)
    monkeypatch.setattr(cluster.shell, "cwd", work)
    monkeypatch.chdir(work)
    yield
    cancel_all(cluster.client)
