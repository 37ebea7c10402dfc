"""An agent takes new settings while its jobs run."""

import ast
import signal
from pathlib import Path

import pytest

import taskq_agent
from taskq_agent.settings import FIXED
from taskq_protocol.errors import ConfigError
from taskq_protocol.host.config import AgentConfig
from taskq_protocol.messages.attempts import Report, Started
from tests.agent.bench import Bench
from tests.harness import eventually, until
from tests.harness.daemons import AGENT_SETTINGS, write_config


@pytest.fixture
def bench(sandbox):
    return Bench(sandbox)


def keys(changes):
    return {each.key.removeprefix("agent.") for each in changes}


def read_after_the_start(node):
    """The attributes of a `config` that are read elsewhere than in a constructor."""
    if isinstance(node, ast.FunctionDef) and node.name == "__init__":
        children = [each for each in ast.walk(node) if isinstance(each, ast.Lambda)]
    else:
        children = ast.iter_child_nodes(node)
    if isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("config"):
        yield node.attr
    for child in children:
        yield from read_after_the_start(child)


def test_every_key_is_followed_or_said_to_take_a_restart():
    texts = (path.read_text() for path in Path(taskq_agent.__file__).parent.rglob("*.py"))
    followed = {
        key for it in texts if "config." in it for key in read_after_the_start(ast.parse(it))
    }
    assert set(AgentConfig.__struct_fields__) - followed <= set(FIXED)


def test_the_broker_is_told_what_the_node_now_offers(bench):
    settings = {"cpus": 3, "mem": "2G", "resources": {"licence": 2}, "kill_grace": "7s"}
    settings |= {"address": "gpu1.lab", "container_runtime": "none", "logins": "no-gpus"}
    result = bench.reload(**settings)
    assert keys(result.applied) == {*settings, "resources.licence"} - {"resources"}
    report = [each.report for each in bench.news if isinstance(each, Report)][-1]
    assert (report.cpus, report.memory, report.resources) == (3, 2 << 30, {"licence": 2})
    assert (report.kill_grace, report.address, report.container_runtimes) == (7, "gpu1.lab", ())
    assert "logins" in [each.of for each in report.enforcement]
    bench.reload()
    report = bench.executor.report()
    assert (report.resources, report.address, report.kill_grace) == ({}, None, 30)
    assert "logins" not in [each.of for each in report.enforcement]


def test_shorter_grace_is_promised_only_once_the_jobs_with_the_longer_are_gone(bench, gate):
    bench.told(Started, bench.launch(gate.command))
    bench.reload(kill_grace="1s")
    assert bench.executor.report().kill_grace == 30
    gate.open()
    bench.until(
        lambda: [n for n in bench.news if isinstance(n, Report) and n.report.kill_grace == 1]
    )


def test_key_that_takes_a_restart_is_named_each_time_and_not_applied(bench):
    for _ in range(2):
        result = bench.reload(isolation=False, log_dir="elsewhere", upload_dir="there")
        assert (result.applied, keys(result.need_restart)) == ([], set(FIXED))
    assert "elsewhere" not in bench.result(bench.launch("true")).log.path


@pytest.mark.parametrize("fault", [{"cpu": 1}, {"kill_grace": "soon"}, {"log_dir": "$NO_SUCH"}])
def test_bad_file_changes_nothing(bench, fault):
    before = bench.settings.config, bench.settings.machine
    with pytest.raises(ConfigError, match=next(iter(fault))):
        bench.reload(mem="1G", **fault)
    assert (bench.settings.config, bench.settings.machine) == before


def test_file_that_is_missing_or_empty_drops_no_setting(bench):
    assert bench.settings.reload().applied == []
    bench.reload(cpus=3)
    for lose in (lambda path: path.write_text(""), Path.unlink):
        lose(bench.home.config_file)
        with pytest.raises(ConfigError, match="missing or empty"):
            bench.settings.reload()
    assert bench.executor.report().cpus == 3


def test_health_check_is_added_replaced_and_removed(bench, gate):
    def problem():
        return bench.executor.report().problem

    bench.reload(health_check=gate.command)
    assert problem() == "health_check has yet to pass"
    bench.until(lambda: gate.arrivals)
    bench.reload(health_check="echo no fan; exit 1")
    gate.open()  # the verdict of the check that was replaced counts for nothing
    bench.until(lambda: problem() != "health_check has yet to pass")
    assert problem() == "health_check failed: no fan"
    bench.reload()
    assert problem() is None


def test_sighup_reloads_an_agent_whose_jobs_go_on(cluster, gate):
    def hang_up(**settings):
        write_config(node.home, agent=AGENT_SETTINGS | settings)
        node.agent.process.send_signal(signal.SIGHUP)

    node = cluster.add_node(gpus=3, foreign_cooldown="1h")
    running = cluster.submit(gate.command, gpus=1)
    [held] = until(running, state="running").gpu_indices
    left, spare = (index for index in range(3) if index != held)
    with node.outside_process(left):
        pass
    eventually(lambda: "kept 1h" in node.info().gpus[left].message)

    hang_up(cpus="many")
    eventually(lambda: "nothing was reloaded" in node.agent.log)
    hang_up(exclude_gpus=[held, spare], gpu_names="uuids", cpus=5)
    until(node, cpus=5)
    following = cluster.submit("echo $CUDA_VISIBLE_DEVICES", gpus=1)
    assert following.wait().gpu_indices == [left]
    assert following.logs() == f"{node.info().gpus[left].uuid}\n"
    gate.open()
    assert running.wait().state == "succeeded"
    assert node.gpu_states()[held] == "excluded"
    [event] = [each for each in cluster.client.events() if each.type == "node_reloaded"]
    assert "agent.cpus" in str(event)
