"""Jobs that share a GPU, by a part of its memory or by MIG."""

import pytest

from taskq_protocol.errors import Refused
from tests.harness import eventually, until


def test_shares_fill_one_gpu_and_leave_the_other_whole(cluster, start):
    node = cluster.add_node(gpus=2)
    shares = [start(gpus=0.25), start(gpus=0.25), start(gpus=0.25), start(gpu_mem="20G")]
    [shared] = [gpu for gpu in node.info().gpus if gpu.state == "shared"]
    assert (shared.jobs, shared.memory_reserved_mib) == ([job.id for job in shares], 81920)
    assert "80G reserved" in " ".join(cluster.taskq("nodes").stdout.split())

    start(gpus=1)
    waiting = cluster.submit("echo $CUDA_VISIBLE_DEVICES $TASKQ_GPUS", gpus=0.25)
    assert waiting.info().message.startswith("needs 0.25 of 1 GPU; node1 has 0 with that much free")
    shares[0].cancel()
    assert waiting.wait().gpus == 0.25
    assert waiting.logs() == f"{shared.index} 1\n"


def test_whole_gpu_is_never_one_that_has_a_share_on_it(cluster, start):
    cluster.add_node(gpus=2)
    share = start(gpus=2, gpu_mem="1G")
    assert share.info().gpu_indices == [0, 1]
    whole = cluster.submit("true", gpus=1)
    assert whole.info().reason == "resources"
    share.cancel()
    assert whole.wait().state == "succeeded"


def test_job_over_its_share_is_flagged_and_counts_for_what_it_uses(cluster, gate):
    node = cluster.add_node(gpus=1)
    submitted = cluster.taskq("submit", "--gpus", "0.25", "-c", gate.command)
    assert "not enforced" in submitted.stderr
    greedy = cluster.client.job(submitted.stdout.strip())

    with node.gpus.used_by(gate.reached().pid, 0, "60G"):
        [warning] = eventually(lambda: greedy.info().warnings)
        assert warning.startswith("uses 60G of GPU 0, which exceeds its share of 20G")
        for command in (["list"], ["nodes"], ["show", greedy.id]):
            assert "exceeds its share" in cluster.taskq(*command).stdout
        assert cluster.submit("true", gpus=0.25).wait().state == "succeeded"
        half = cluster.submit("true", gpus=0.5)
        assert half.info().reason == "resources"
    assert half.wait().state == "succeeded"
    assert (greedy.info().state, greedy.info().warnings) == ("running", [])


def test_shares_stay_counted_and_shareable_through_restarts(cluster, start):
    node = cluster.add_node(gpus=1)
    start(gpus=0.5)
    node.agent.restart()
    cluster.broker.restart()
    start(gpus=0.5)
    assert cluster.submit("true", gpus=0.1).info().reason == "resources"


def test_share_is_not_put_beside_an_outsider(cluster):
    node = cluster.add_node(gpus=1)
    with node.outside_process(gpu=0, memory="1G"):
        job = cluster.submit("true", gpus=0.25)
        assert "outside taskq" in job.info().message
    assert job.wait().state == "succeeded"


def test_gpu_that_admits_one_process_takes_one_share(cluster, start):
    cluster.add_node(gpus=["gpu compute_mode=exclusive_process"])
    first = start(gpus=0.25)
    second = cluster.submit("true", gpus=0.25)
    assert "GPU 0 is in exclusive mode" in until(second, reason="resources").message
    first.cancel()
    assert second.wait().state == "succeeded"


def test_mig_instances_are_devices_that_go_by_uuid(cluster):
    node = cluster.add_node(gpus="mig")
    gpus = node.until_gpus("free", "foreign", "free", "free").gpus
    assert [(gpu.index, gpu.mig) for gpu in gpus] == [(0, 0), (0, 1), (0, 3), (1, None)]

    def device(**options):
        job = cluster.submit(["printenv", "CUDA_VISIBLE_DEVICES"], **options)
        job.wait()
        return job.logs().strip()

    assert device(gpu_model="1g.10gb") == gpus[2].uuid
    assert device(gpu_model="MIG", min_gpu_mem="30G") == gpus[0].uuid
    assert device(min_gpu_mem="50G") == "1"
    with pytest.raises(Refused, match="only one MIG instance"):
        cluster.submit("true", gpus=2)


def test_each_mig_instance_takes_a_job_of_its_own(cluster, start):
    node = cluster.add_node(gpus=["gpu mig=1 denied=memory,procs", "mig gpu=0", "mig gpu=0"])
    jobs = [start(gpus=1), start(gpus=1)]
    assert sorted(gpu.jobs for gpu in node.info().gpus) == [[job.id] for job in jobs]
    assert cluster.submit("true", gpus=1).info().reason == "resources"
