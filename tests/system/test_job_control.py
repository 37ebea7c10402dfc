"""Holding, changing, retrying and waiting for jobs."""

import pytest

from taskq_protocol.errors import Refused, WaitTimeout
from tests.harness import processes, until

pytestmark = pytest.mark.usefixtures("node")


def test_held_job_waits_until_it_is_released(cluster, gate):
    parent = cluster.submit(gate.command)
    born_held, held_later = (
        cluster.submit("true", hold=True),
        cluster.submit("true", after=[parent]),
    )
    cluster.client.hold([held_later.id])
    gate.open()
    parent.wait()
    assert [job.info().reason for job in (born_held, held_later)] == ["held", "held"]
    cluster.client.release([f"{born_held.id}-{held_later.id}"])
    assert born_held.wait().state == held_later.wait().state == "succeeded"


def test_cancelled_pending_job_never_runs(cluster):
    job = cluster.submit("true", hold=True)
    job.cancel()
    info = job.info()
    assert (info.state, info.reason, info.started_at) == ("cancelled", "user", None)


def test_retries_give_new_attempts_with_logs_of_their_own(cluster):
    job = cluster.submit('echo "try $TASKQ_ATTEMPT"; [ "$TASKQ_ATTEMPT" = 3 ]', retries=5)
    assert job.wait().attempt == 3
    assert [attempt.exit_code for attempt in job.info().attempts] == [1, 1, 0]
    assert (job.logs(attempt=1), job.logs()) == ("try 1\n", "try 3\n")


def test_retries_run_out(cluster):
    info = cluster.submit("exit 3", retries=2).wait()
    assert (info.state, info.attempt, info.exit_code) == ("failed", 3, 3)


def test_cancelled_job_is_retried_only_on_request(cluster, gate):
    job = cluster.submit(gate.command, retries=3)
    gate.reached()
    job.cancel()
    assert (job.wait().state, len(gate.arrivals)) == ("cancelled", 1)
    gate.open()
    cluster.client.retry([job.id])
    info = job.wait()
    assert (info.state, info.attempt) == ("succeeded", 2)


def test_job_that_succeeded_cannot_be_retried(cluster):
    job = cluster.submit("true")
    job.wait()
    with pytest.raises(Refused, match="succeeded"):
        cluster.client.retry([job.id])


def test_time_limit_can_be_shortened_while_the_job_runs(cluster, gate):
    job = cluster.submit(gate.command, time="1h")
    gate.reached()
    cluster.client.update([job.id], time="0.1s")
    assert job.wait().reason == "timeout"


def test_time_limit_can_be_extended_while_the_job_runs(cluster, gate):
    job = cluster.submit(gate.command, time="3s")
    process = gate.reached()
    cluster.client.update([job.id], time="1h")
    assert cluster.submit(["sleep", "1000"], time="3s").wait().reason == "timeout"
    assert processes.alive(process)
    gate.open()
    assert job.wait().state == "succeeded"


def test_wait_can_time_out_and_the_job_goes_on(cluster, gate):
    job = cluster.submit(gate.command)
    with pytest.raises(WaitTimeout):
        job.wait(timeout=0.1)
    gate.open()
    assert job.wait().state == "succeeded"


def test_listing_by_state(cluster, gate):
    good, bad, running = map(cluster.submit, ("true", "false", gate.command))
    held = cluster.submit("true", hold=True)
    cluster.client.wait([good.id, bad.id])
    until(running, state="running")
    for state, jobs in {"queuing": [held], "running": [running], "done": [good, bad]}.items():
        listed = cluster.shell.json("list", "-s", state)
        assert [job["id"] for job in listed] == [job.id for job in jobs]
