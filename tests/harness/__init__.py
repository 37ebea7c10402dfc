"""Real brokers, agents and personal servers for tests, on simulated GPUs.

def test_job_waits_while_an_outsider_holds_the_gpu(cluster):
    node = cluster.add_node(gpus=1)
    with node.outside_process(gpu=0, memory="20G"):
        job = cluster.submit("true", gpus=1)
        assert "outside taskq" in job.info().message
    assert job.wait().state == "succeeded"
"""

from tests.harness.waiting import eventually, until

__all__ = ["eventually", "until"]
