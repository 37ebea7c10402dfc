"""The smallest form of each bug that the simulation or the properties have found."""

import pytest

from taskq_broker.core.news import node_lifecycle
from taskq_protocol.errors import Refused
from taskq_protocol.messages.attempts import Allocation, Held, Ready, Stop, Sync
from tests.simulation.bench import GIB, Bench


def test_a_part_that_waits_for_a_forgotten_attempt_is_stopped():
    bench = Bench()
    box = bench.add_node(["T4"])
    part = Held("revoked-1", Allocation(gpus=("0",)), Ready("revoked-1"))
    node_lifecycle.on_sync(bench.cluster, box.name, Sync("boot", box.report(), [part]))
    assert bench.cluster.orders[box.name] == [Stop("revoked-1")]


def test_gpu_memory_that_comes_to_more_than_the_quota_is_refused():
    bench = Bench(quota=1)
    bench.add_node(["T4", "T4"])
    with pytest.raises(Refused, match=r"the job needs 1\.5"):
        bench.submit(gpus=2, gpu_mem=12 * GIB)


def test_a_job_that_can_never_meet_the_quota_keeps_back_no_other():
    bench = Bench(quota=1)
    large = bench.submit(gpus=2, gpu_mem=12 * GIB)
    bench.add_node(["T4", "T4"])
    assert bench.submit(gpus=1) in bench.runs
    assert "the job alone needs 1.5" in bench.info(large).message


@pytest.mark.parametrize("later_user", ["ann", "ben"])
def test_a_job_that_was_preempted_for_gets_the_room_before_a_later_one(later_user):
    bench = Bench()
    bench.add_node(["T4", "T4"])
    bench.submit(gpus=1)
    victim = bench.submit(gpus=1, preemptible=True)
    first, second = bench.submit(gpus=1), bench.submit(later_user, gpus=1, cpus=2)
    bench.end(victim)
    assert first in bench.runs
    assert "it is next" in bench.info(second).message


def test_backfilling_cpus_keeps_the_expected_start():
    bench = Bench()
    bench.add_node([], cpus=8)
    bench.submit(cpus=3)
    bench.submit(cpus=3, time_limit=100)
    reserved = bench.submit(cpus=5)
    expected = bench.info(reserved).expected_start
    assert bench.submit(cpus=2, time_limit=20) in bench.runs
    assert expected is not None
    assert bench.info(reserved).expected_start == expected


def test_a_reserved_job_is_not_said_to_wait_for_itself():
    bench = Bench()
    bench.add_node(["T4"] * 3)
    bench.submit(gpus=1)
    bench.submit(gpus=1, preemptible=True)
    first, second = bench.submit(gpus=2), bench.submit(gpus=1)
    assert f"kept for job {first}," in bench.info(second).message


@pytest.mark.parametrize(("time_limit", "preempts"), [(80, True), (95, False)])
def test_a_job_that_preempts_to_backfill_does_not_put_off_the_reserved_one(time_limit, preempts):
    bench = Bench()
    bench.add_node(["T4"] * 3)
    bench.submit(gpus=1, time_limit=500)
    bench.submit(gpus=1, time_limit=100)
    victim = bench.submit(gpus=1, preemptible=True)
    reserved = bench.submit(gpus=2)
    expected = bench.info(reserved).expected_start
    bench.submit(gpus=1, time_limit=time_limit)
    assert bench.runs[victim].stopping == preempts
    assert bench.info(reserved).expected_start == expected


def test_a_reserved_job_is_not_said_to_wait_behind_one_that_waits_for_it():
    bench = Bench(quota=2)
    box = bench.add_node(["T4", "T4"])
    bench.submit("ben", gpus=1)
    bench.submit("ben", gpus=1)
    bench.toggle_outsider(box, 1)
    earlier, reserved = bench.submit(gpus=2), bench.submit(gpus=1)
    bench.toggle_outsider(box, 1)
    assert f"job {reserved} is ahead" in bench.info(earlier).message
    assert "it is next" in bench.info(reserved).message
