"""A GPU that someone uses outside taskq is not free."""

from tests.harness import eventually, until
from tests.harness.accounts import ME


def test_job_waits_while_an_outsider_holds_the_gpu(cluster):
    node = cluster.add_node(gpus=1)
    with node.outside_process(gpu=0, memory="100M"):
        job = cluster.submit("true", gpus=1)
        assert f"{ME} outside taskq" in job.info().message
        [gpu] = node.info().gpus
        assert gpu.state == "foreign"
        assert [(p.user, p.memory_mib, p.job) for p in gpu.processes] == [(ME, 100, None)]
    assert job.wait().state == "succeeded"


def test_outsider_is_shown_by_user_name(cluster, alice):
    node = cluster.add_node(gpus=1)
    with node.outside_process(gpu=0, account=alice):
        assert alice.name in cluster.taskq("nodes").stdout


def test_gpu_is_checked_again_just_before_a_launch(cluster):
    node = cluster.add_node(gpus=1)
    with node.gpus.process(gpu=0):  # the agent has not looked since it began
        job = cluster.submit("touch ran", gpus=1)
        eventually(lambda: "outside taskq" in (job.info().message or ""))
        assert not (cluster.work / "ran").exists()
    info = job.wait()
    assert (info.state, info.attempt) == ("succeeded", 1)


def test_outsider_keeps_the_gpu_during_the_cooldown(cluster):
    node = cluster.add_node(gpus=2, foreign_cooldown="1h")
    with node.outside_process(gpu=0):
        pass
    eventually(lambda: not node.info().gpus[0].processes)
    assert node.gpu_states() == ["foreign", "free"]
    assert ME in node.info().gpus[0].message
    assert cluster.submit("true", gpus=1).wait().gpu_indices == [1]


def test_gpu_is_free_once_the_cooldown_is_over(cluster):
    node = cluster.add_node(gpus=1, foreign_cooldown="1s")
    with node.outside_process(gpu=0):
        job = cluster.submit("true", gpus=1)
    assert job.wait().state == "succeeded"


def test_unexplained_memory_or_load_makes_a_gpu_busy_from_ten_percent(cluster):
    strict = cluster.add_node(gpus=3)
    lenient = cluster.add_node(gpus=3, foreign_memory_percent=50, foreign_load_percent=50)
    with (
        strict.gpus.changed(0, used_mib=7000, util=9),
        strict.gpus.changed(1, used_mib=9000),
        strict.gpus.changed(2, util=11),
        lenient.gpus.changed(0, used_mib=30000, util=40),
        lenient.gpus.changed(1, used_mib=50000),
        lenient.gpus.changed(2, util=60),
    ):
        strict.until_gpus("free", "foreign", "foreign")
        lenient.until_gpus("free", "foreign", "foreign")
    strict.until_gpus("free", "free", "free")


def test_desktop_does_not_make_a_gpu_busy(cluster):
    node = cluster.add_node(gpus="workstation")
    assert node.gpu_states() == ["free", "free"]
    assert cluster.submit("true", gpus=2).wait().state == "succeeded"


def test_jobs_own_process_is_no_outsider(cluster, gate):
    node = cluster.add_node(gpus=1, foreign_cooldown="1h")
    job = cluster.submit(["sh", "-c", 'setsid -w sh -c "$0"; true', gate.command], gpus=1)
    with node.gpus.used_by(gate.reached().pid, gpu=0), node.gpus.changed(0, util=100):
        [process] = eventually(lambda: node.info().gpus[0].processes)
        assert (process.job, process.user) == (job.id, ME)
        assert node.gpu_states() == ["allocated"]
        following = cluster.submit("true", gpus=1)
        gate.open()
        job.wait()
    assert following.wait(timeout=30).state == "succeeded"


def test_job_blocked_by_an_outsider_leaves_other_gpus_to_smaller_jobs(cluster):
    node = cluster.add_node(gpus=2)
    with node.outside_process(gpu=0):
        large = cluster.submit("true", gpus=2)
        assert cluster.submit("true", gpus=1).wait().gpu_indices == [1]
        until(large, state="pending", reason="resources")
    assert large.wait().state == "succeeded"
