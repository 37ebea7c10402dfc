"""Which job gets which GPUs, CPUs and memory, and when."""

from tests.harness import until


def test_forty_jobs_share_eight_gpus_and_no_gpu_ever_has_two(cluster):
    node = cluster.add_node(gpus="dgx-8gpu")
    record = 'echo "{} $TASKQ_JOB_ID $CUDA_VISIBLE_DEVICES" >>journal'.format
    counts = [(1, 2, 4, 1, 2)[number % 5] for number in range(40)]
    jobs = [
        cluster.submit(f"{record('start')}; sleep 0.{1 + number % 3}; {record('end')}", gpus=count)
        for number, count in enumerate(counts)
    ]
    assert [job.wait().state for job in jobs] == ["succeeded"] * 40

    holders, granted, most_in_use = {}, [], 0
    for line in (cluster.work / "journal").read_text().splitlines():
        event, id, devices = line.split()
        gpus = devices.split(",")
        if event == "start":
            assert not holders.keys() & gpus, f"job {id} got {gpus} from {holders}"
            holders |= dict.fromkeys(gpus, id)
            granted.append((id, len(set(gpus))))
            most_in_use = max(most_in_use, len(holders))
        else:
            assert {holders.pop(gpu) for gpu in gpus} == {id}
    assert sorted(granted) == sorted(zip([job.id for job in jobs], counts, strict=True))
    assert most_in_use > 4
    node.until_gpus(*["free"] * 8)


def test_job_waiting_for_gpus_says_why_and_holds_up_no_cpu_job(cluster, gate):
    node = cluster.add_node(gpus=2)
    first = cluster.submit(gate.command, gpus=1)
    [index] = until(first, state="running").gpu_indices
    waiting = cluster.submit("true", gpus=2, priority=1)
    assert cluster.submit("true").wait().state == "succeeded"

    info = waiting.info()
    assert (info.state, info.reason) == ("pending", "resources")
    assert "2 GPUs" in info.message
    gpu = node.info().gpus[index]
    assert (gpu.state, gpu.jobs) == ("allocated", [first.id])
    gate.open()
    assert waiting.wait().state == "succeeded"


def test_small_jobs_do_not_starve_a_large_one(cluster, gate):
    cluster.add_node(gpus=2)
    until(cluster.submit(gate.command, gpus=1), state="running")
    large = cluster.submit("echo large >>order", gpus=2)
    small = cluster.submit("echo small >>order", gpus=1)
    assert large.id in until(small, state="pending", reason="priority").message
    gate.open()
    small.wait()
    assert (cluster.work / "order").read_text().split() == ["large", "small"]


def test_smaller_priority_runs_first_and_then_the_older(cluster, gate):
    cluster.add_node(cpus=1)
    until(cluster.submit(gate.command), state="running")
    priorities = {"late": 200, "older": 100, "newer": 100, "urgent": 5, "promoted": 300}
    jobs = {
        name: cluster.submit(f"echo {name} >>order", priority=priority)
        for name, priority in priorities.items()
    }
    cluster.client.set_priority([jobs["promoted"].id], 1)
    gate.open()
    jobs["late"].wait()
    order = (cluster.work / "order").read_text().split()
    assert order == ["promoted", "urgent", "older", "newer", "late"]


def test_cpus_are_counted(cluster, gate):
    node = cluster.add_node(cpus=4)
    until(cluster.submit(gate.command, cpus=3), state="running")
    assert node.info().cpus_free == 1
    assert cluster.submit("true").wait().state == "succeeded"
    waiting = cluster.submit("true", cpus=2)
    assert "CPU" in until(waiting, state="pending", reason="resources").message
    gate.open()
    assert waiting.wait().state == "succeeded"


def test_memory_is_counted(cluster, gate):
    node = cluster.add_node(mem="4G")
    until(cluster.submit(gate.command, mem="3G"), state="running")
    assert node.info().memory_free_mib == 1024
    waiting = cluster.submit("true", mem="2G")
    assert "memory" in until(waiting, state="pending", reason="resources").message
    gate.open()
    assert waiting.wait().state == "succeeded"


def test_gpus_excluded_by_the_job_or_the_node_are_not_used(cluster):
    node = cluster.add_node(gpus=4, exclude_gpus=[0])
    node.until_gpus("excluded", "free", "free", "free")
    result = cluster.taskq("run", "--gpus", 2, "-e", 2, "printenv", "CUDA_VISIBLE_DEVICES")
    assert result.stdout == "1,3\n"


def test_agent_keeps_to_its_own_cuda_visible_devices(cluster):
    node = cluster.add_node(gpus=3, env={"CUDA_VISIBLE_DEVICES": "2"})
    node.until_gpus("excluded", "excluded", "free")
    assert cluster.submit("true", gpus=1).wait().gpu_indices == [2]


def test_job_goes_to_a_node_that_fits_or_the_one_named(cluster):
    small, large = cluster.add_node(gpus=1), cluster.add_node(gpus=4)
    assert cluster.submit("true", gpus=2).wait().node == large.name
    for node in (small, large):
        assert cluster.submit("true", on=[node.name]).wait().node == node.name


def test_job_can_wait_for_a_node_that_has_yet_to_join(cluster, node):
    job = cluster.submit("true", gpus=1, wait_for_node=True)
    assert until(job, state="pending", reason="resources").message
    cluster.add_node(gpus=1)
    assert job.wait().state == "succeeded"
