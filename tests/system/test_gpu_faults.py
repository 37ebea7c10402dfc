"""NVML may be absent, broken, hung or crashing. The agent and CPU jobs carry on."""

import signal

from tests.harness import eventually, processes, until

HANG = "delay ms=3600000 call=RunningProcesses"


def test_machine_without_a_driver_is_a_cpu_node(node):
    info = node.info()
    assert (info.state, info.gpus, info.message) == ("up", [], None)


def test_broken_driver_is_named_in_nodes_until_it_is_mended(cluster):
    node = cluster.add_node(gpus=1)
    node.agent.stop()
    with node.gpus.record("init fail=LIB_RM_VERSION_MISMATCH"):
        node.agent.start()
        eventually(lambda: "mismatch" in (node.info().message or "").lower())
        assert "mismatch" in cluster.taskq("nodes").stdout.lower()
        assert "free" not in node.gpu_states()
        assert cluster.submit("true").wait().state == "succeeded"
    assert node.until_gpus("free").message is None


def test_hung_nvml_makes_gpus_unhealthy_and_stops_nothing_else(cluster, gate):
    node = cluster.add_node(gpus=2, probe_timeout="2s")
    running = cluster.submit(gate.command, gpus=1)
    gate.reached()
    with node.gpus.record(HANG):
        waiting = cluster.submit("true", gpus=1)
        assert cluster.submit("true").wait().state == "succeeded"
        gate.open()
        assert running.wait().state == "succeeded"
        assert node.until_gpus("unhealthy", "unhealthy").state == "up"
        until(waiting, state="pending", reason="resources")
    assert waiting.wait().state == "succeeded"
    node.until_gpus("free", "free")


def test_agent_that_starts_on_a_hung_nvml_runs_cpu_jobs(cluster):
    node = cluster.add_node(gpus=1, probe_timeout="2s")
    node.agent.stop()
    with node.gpus.record("delay ms=3600000"):
        node.agent.start()
        assert cluster.submit("true").wait().state == "succeeded"
        assert "free" not in node.gpu_states()
    node.until_gpus("free")


def test_crashed_nvml_makes_gpus_unhealthy_until_it_answers_again(cluster):
    node = cluster.add_node(gpus=1, probe_timeout="1h")
    [probe] = processes.descendants("taskq-probe", of=node.agent.process)
    with node.gpus.record(HANG):  # so that the next probe cannot mend things unseen
        probe.send_signal(signal.SIGSEGV)
        assert node.until_gpus("unhealthy").state == "up"
        assert cluster.submit("true").wait().state == "succeeded"
    node.until_gpus("free")
    assert cluster.submit("true", gpus=1).wait().state == "succeeded"


def test_lost_gpu_is_unhealthy_alone_until_it_returns(cluster):
    node = cluster.add_node(gpus=3)
    with node.gpus.changed(1, fail="GPU_IS_LOST"):
        lost = node.until_gpus("free", "unhealthy", "free").gpus[1]
        assert lost.uuid == node.gpus.uuids[1]
        assert "lost" in lost.message.lower()
        assert cluster.submit("true", gpus=2).wait().gpu_indices == [0, 2]
        whole = cluster.submit("true", gpus=3)
        assert cluster.submit("true").wait().state == "succeeded"
        assert whole.info().state == "pending"
    assert whole.wait().state == "succeeded"


def test_machine_with_many_faults_is_reported_gpu_by_gpu(cluster):
    node = cluster.add_node(gpus="broken")
    healthy, lost, _, busy, terse, used = node.info().gpus
    assert (healthy.state, lost.state) == ("free", "unhealthy")
    assert (busy.state, used.state) == ("foreign", "foreign")
    assert (terse.memory_total_mib, terse.utilization) == (None, None)
    assert [process.memory_mib for process in used.processes] == [None]
    assert node.name in cluster.taskq("nodes").stdout
