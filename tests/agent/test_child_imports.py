"""Most of what the agent's children cost is their imports, and some start for each request."""

import subprocess
import sys

import pytest

LIST_IMPORTS = "import sys; __import__(sys.argv[1]); print(*sys.modules)"


def imported_by(module):
    command = [sys.executable, "-c", LIST_IMPORTS, f"taskq_agent.{module}"]
    return set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize(
    "module",
    [
        "gpus.nvml",
        "local.attendants.attendant",
        "local.devices.proof",
        "local.reader",
        "local.readiness.prober",
        "local.uploads.unpacker",
    ],
)
def test_child_does_without_the_agents_loop(module):
    assert not imported_by(module) & {"zmq", "psutil", "taskq_agent.loop"}


def test_worker_loads_no_backend_until_it_knows_which():
    imported = imported_by("relays.worker")
    assert "zmq" not in imported
    backends = {name for name in imported if name.startswith("taskq_agent.relays.backends.")}
    assert backends == {"taskq_agent.relays.backends.backend"}


def test_probe_looks_for_a_driver_before_it_loads_what_reads_one():
    assert not imported_by("gpus.driver") & {"pynvml", "msgspec"}


def test_agent_starts_without_what_only_docker_or_a_client_needs():
    assert not imported_by("daemon") & {"http.client", "ssl", "taskq"}
