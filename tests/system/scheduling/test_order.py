"""Whose turn it is among several users, and how much each may hold."""

from collections import Counter

import pytest

from taskq_protocol.errors import Refused
from tests.harness import eventually, until
from tests.harness.accounts import ME


@pytest.fixture
def submit_as(cluster):
    return lambda user, *arguments: cluster.client.job(cluster.shell_of(user).submit(*arguments))


@pytest.fixture
def journal(cluster):
    """A file in the jobs' folder that every user can add to."""
    path = cluster.work / "journal"
    path.touch()
    path.chmod(0o666)
    return path


def test_newcomer_takes_the_next_gpu_that_is_not_reserved(cluster, submit_as, alice, bob):
    cluster.add_node(gpus=4, executable=alice.taskq)
    flood = submit_as(alice, "-n", 1, "-p", 1, "--array", "0-999", "sleep", 1000)
    tasks = [cluster.client.job(f"{flood.id}_{index}") for index in range(6)]
    until(tasks[3], state="running")
    newcomer = submit_as(bob, "-n", 1, "sleep", 1000)

    assert "it is next" in tasks[4].info().message
    cluster.client.cancel(tasks[0], force=True)
    until(tasks[4], state="running")
    assert "it is next" in newcomer.info().message
    cluster.client.cancel(tasks[1], force=True)
    until(newcomer, state="running")
    assert tasks[5].info().state == "pending"


def test_users_gpu_time_converges(cluster, submit_as, alice, bob):
    cluster.add_node(gpus=4, executable=alice.taskq)

    def gpu_seconds():
        seconds = Counter()
        for job in cluster.client.jobs(state="succeeded"):
            seconds[job.user] += (job.ended_at - job.started_at).total_seconds()
        return seconds[alice.name], seconds[bob.name]

    def level():
        first, second = gpu_seconds()
        return first > head_start + 3 and abs(first - second) < 0.2 * first

    # Fair share also counts the time that a job takes to start, which must be small beside these.
    submit_as(alice, "-n", 1, "--array", "1-1000", "sleep", 0.3)
    eventually(lambda: gpu_seconds()[0] > 2)
    submit_as(bob, "-n", 1, "--array", "1-1000", "sleep", 0.9)
    head_start = gpu_seconds()[0]
    eventually(level, describe=lambda: str(gpu_seconds()))


def test_past_use_outlives_the_broker_and_outranks_priority_and_age(
    cluster, start, submit_as, journal, alice, bob
):
    cluster.add_node(gpus=1, executable=alice.taskq)
    submit_as(alice, "-n", 1, "true").wait()
    running = start(gpus=1)
    jobs = [
        submit_as(user, "-n", 1, "-p", priority, "--hold", "-c", "id -un >>journal")
        for user, priority in [(alice, 1), (bob, 200)]
    ]
    cluster.broker.restart()
    cluster.client.release(jobs, force=True)
    running.cancel()
    cluster.client.wait(jobs)
    assert journal.read_text().split() == [bob.name, alice.name]


def test_only_an_administrator_moves_a_job_past_another_users(
    cluster, start, submit_as, alice, bob
):
    cluster.add_node(gpus=1, executable=alice.taskq)
    running = start(gpus=1)
    first, second = (submit_as(user, "-n", 1, "true") for user in (alice, bob))

    cluster.shell_of(bob).taskq("priority", second.id, 1, "--force")
    assert "it is next" in first.info().message
    cluster.taskq("priority", second.id, 1, "--force")
    assert "it is next" in second.info().message
    running.cancel()
    assert second.wait().started_at < first.wait().started_at


def test_user_holds_no_more_than_the_quota(cluster, start, submit_as, alice):
    cluster.reconfigure(max_gpus_per_user=2)
    cluster.add_node(gpus=4, executable=alice.taskq)
    whole, half = start(gpus=1), start(gpus=0.5)
    waiting, later = cluster.submit("true", gpus=1), cluster.submit("true", gpus=0.5)
    info = waiting.info()
    assert info.reason == "limit"
    quota = f"a user may hold 2 GPUs (max_gpus_per_user), and {ME} holds 1.5"
    assert info.message.startswith(f"{quota}; in the way: job {whole.id} ")
    assert info.blocked_by == [whole.id, half.id]
    assert f"job {waiting.id} is ahead" in later.info().message

    assert submit_as(alice, "-n", 2, "true").wait().state == "succeeded"
    assert cluster.submit("true").wait().state == "succeeded"
    with pytest.raises(Refused, match="max_gpus_per_user"):
        cluster.submit("true", gpus=3)
    whole.cancel()
    assert [job.wait().state for job in (waiting, later)] == ["succeeded"] * 2
