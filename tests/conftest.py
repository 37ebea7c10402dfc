"""The fixtures that all tests share. Each is a thin wrapper around something in harness/."""

import gc
import os

import hypothesis
import pytest

from tests.harness import accounts, one_file
from tests.harness.cluster import Cluster
from tests.harness.gridengine import GridEngine
from tests.harness.personal import PersonalServer
from tests.harness.postgresql import name_in, shared_server, use_chosen_engine
from tests.harness.sandbox import entered_sandbox, public_folder
from tests.harness.slurm import Pyslurm, Slurm, SlurmOverSsh
from tests.harness.volcengine import Volcengine

hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def tools():
    """A folder for what is built once."""
    with public_folder() as folder:
        yield folder


@pytest.fixture(scope="session")
def executable(tools, tmp_path_factory):
    """The one file. Set TASKQ_UNPACK_DIR to run it on this machine."""
    own = tmp_path_factory.getbasetemp()
    return one_file.provide(tools, own.parent if "PYTEST_XDIST_WORKER" in os.environ else own)


@pytest.fixture
def sandbox(tools, monkeypatch, request):
    """Makes a new folder the test's whole world, and ends every process that the test started."""
    with entered_sandbox(tools, monkeypatch) as box:
        use_chosen_engine(box, request)
        yield box


@pytest.fixture
def fresh_starts(sandbox):
    """For a test that measures a process's memory: no `taskq` is a fork, which maps less of it."""
    sandbox.may_fork = False


@pytest.fixture
def cluster(sandbox):
    """A running broker with no nodes yet."""
    return Cluster(sandbox)


@pytest.fixture
def node(cluster):
    """A node without GPUs in `cluster`."""
    return cluster.add_node()


@pytest.fixture
def personal(sandbox):
    """A home in which nothing has run yet, so that the first command starts a server."""
    return PersonalServer(sandbox)


@pytest.fixture
def gate(sandbox):
    return sandbox.gate()


@pytest.fixture
def alice(tools):
    """An ordinary user other than the one who runs the tests, who must be root."""
    return accounts.ordinary("daemon", tools)


@pytest.fixture
def bob(tools):
    return accounts.ordinary("nobody", tools)


@pytest.fixture
def slurm(sandbox, monkeypatch):
    """A real Slurm of the test's own. This and the next four are a `Site`: see sites.py."""
    return Slurm(sandbox, monkeypatch)


@pytest.fixture
def slurm_over_ssh(sandbox, monkeypatch):
    return SlurmOverSsh(sandbox, monkeypatch)


@pytest.fixture
def pyslurm(sandbox, monkeypatch):
    return Pyslurm(sandbox, monkeypatch)


@pytest.fixture
def gridengine(sandbox, monkeypatch):
    return GridEngine(sandbox, monkeypatch)


@pytest.fixture
def volcengine(sandbox, monkeypatch):
    return Volcengine(sandbox, monkeypatch)


@pytest.fixture(scope="session")
def postgresql():
    """A server that tests share. One that must stop it takes `own_server`."""
    with shared_server() as server:
        yield server


@pytest.fixture
def database(postgresql):
    """The URL of an empty database."""
    url = postgresql.new_database()
    yield url
    postgresql.sql(f"DROP DATABASE {name_in(url)} WITH (FORCE)")


def pytest_collection_finish():
    gc.freeze()  # or each full collection takes a fifth of a second over the tests themselves


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    box = (getattr(item, "funcargs", None) or {}).get("sandbox")
    if report.failed and report.when != "teardown" and box:
        report.sections.extend(box.read_logs().items())
    return report
