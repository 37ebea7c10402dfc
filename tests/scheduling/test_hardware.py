"""Choosing GPUs by model, size, wiring and health, and nodes by their resources."""

import pytest

from taskq_protocol.errors import Refused
from tests.harness import until


def test_jobs_each_sit_within_one_nvlink_island(cluster, start):
    cluster.add_node(gpus="dgx-8gpu")
    for count in (2, 2, 4):
        indices = start(gpus=count).info().gpu_indices
        assert len(indices) == count
        assert len({index // 4 for index in indices}) == 1


def test_without_nvlink_a_job_keeps_to_one_numa_node_where_it_can(cluster, start):
    cluster.add_node(gpus=[f"gpu numa={index % 2}" for index in range(6)])
    for _ in range(2):
        assert len({index % 2 for index in start(gpus=2).info().gpu_indices}) == 1
    assert len({index % 2 for index in start(gpus=2).info().gpu_indices}) == 2


def test_model_is_matched_by_whole_words_and_size_by_total_memory(cluster):
    cluster.add_node(
        gpus=[
            "gpu name=NVIDIA_A100-SXM4-40GB total_mib=40960",
            "gpu name=NVIDIA_A10 total_mib=23028",
            "gpu name=NVIDIA_GeForce_RTX_4090 total_mib=24564",
        ]
    )
    for options, indices in [
        ({"gpu_model": "a10"}, [1]),
        ({"gpu_model": "H100,A100"}, [0]),
        ({"gpu_model": "rtx4090"}, [2]),
        ({"gpu_model": "A10,RTX 4090", "gpus": 2}, [1, 2]),
        ({"min_gpu_mem": "40G"}, [0]),
        ({"min_gpu_mem": "23G", "gpus": 2}, [0, 2]),
    ]:
        assert cluster.submit("true", **options).wait().gpu_indices == indices
    for options in ({"gpu_model": "H100"}, {"min_gpu_mem": "41G"}, {"gpu_mem": "41G"}):
        with pytest.raises(Refused, match=r"A100-SXM4-40GB \(40,960M\)"):
            cluster.submit("true", **options)


def test_resources_are_counted_and_tags_are_not(cluster, start):
    cluster.add_node("plain")
    node = cluster.add_node("fast", resources={"licence": 3, "infiniband": True})
    holder = start(resource=["licence=2", "infiniband"])
    assert start(resource="infiniband").info().node == holder.info().node == "fast"
    assert node.info().resources == {"licence": 3, "infiniband": None}
    assert node.info().resources_free == {"licence": 1, "infiniband": None}
    assert "free: 1/3 licence  tags: infiniband" in cluster.taskq("nodes").stdout

    waiting = cluster.submit("true", resource={"licence": 2})
    assert waiting.info().message.startswith("needs 2 of licence; fast has 1 free")
    with pytest.raises(Refused, match="fast, has 3"):
        cluster.submit("true", resource="licence=4")
    with pytest.raises(Refused, match="declares the resource scratch"):
        cluster.submit("true", resource="scratch")
    holder.cancel()
    assert waiting.wait().node == "fast"


def test_gpus_with_memory_faults_get_no_new_jobs(cluster, start):
    node = cluster.add_node(gpus=["gpu", "gpu", "gpu ecc_corrected=9 remapped_rows=2"])
    running = start(gpus=1, exclude_gpus=[1, 2])
    with node.gpus.changed(0, ecc_uncorrected=1), node.gpus.changed(1, remap_failed=1):
        node.until_gpus("unhealthy", "unhealthy", "free")
        assert running.info().state == "running"
        running.cancel()
        running.wait()
        pair = cluster.submit("true", gpus=2)
        message = until(pair, reason="resources").message
        assert "GPU 0 is unhealthy: 1 uncorrected ECC error" in message
        assert "GPU 1 is unhealthy: row remapping failed" in message
        assert cluster.submit("true", gpus=1).wait().gpu_indices == [2]
    assert pair.wait().state == "succeeded"
