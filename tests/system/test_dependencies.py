"""Jobs that wait for other jobs."""

import pytest

from tests.harness import until

pytestmark = pytest.mark.usefixtures("node")

MET, UNMET = ("succeeded", None), ("cancelled", "dependency")


def outcome(job):
    info = job.wait()
    return info.state, info.reason


def one_of_each_kind(cluster, job):
    return {
        "after": cluster.submit("true", after=[job]),
        "after_any": cluster.submit("true", after_any=[job]),
        "after_fail": cluster.submit("true", after_fail=[job]),
        "after_start": cluster.submit("true", after_start=[job]),
        "slurm after": cluster.submit("true", dependency=f"after:{job.id}"),
    }


@pytest.mark.parametrize(
    ("command", "unmet"),
    [("true", {"after_fail"}), ("false", {"after"}), (None, {"after", "after_start"})],
    ids=["succeeds", "fails", "is cancelled unstarted"],
)
def test_each_kind_whether_submitted_before_or_after_the_end(cluster, command, unmet):
    parent = cluster.submit(command or "true", hold=True)
    early = one_of_each_kind(cluster, parent)
    for job in early.values():
        info = job.info()
        assert (info.state, info.reason) == ("pending", "dependency")
        assert parent.id in info.message

    (cluster.client.release if command else cluster.client.cancel)([parent.id])
    parent.wait()
    expected = {kind: UNMET if kind in unmet else MET for kind in early}
    for jobs in (early, one_of_each_kind(cluster, parent)):
        assert {kind: outcome(job) for kind, job in jobs.items()} == expected


def test_after_start_runs_beside_its_parent(cluster, gate):
    server = cluster.submit(gate.command)
    assert outcome(cluster.submit("true", after_start=[server])) == MET
    assert server.info().state == "running"


def test_job_waits_for_all_its_dependencies(cluster, gate):
    good, bad, slow = map(cluster.submit, ("true", "false", gate.command))
    job = cluster.submit("true", dependency=f"afterok:{good.id}:{slow.id},afternotok:{bad.id}")
    cluster.client.wait([good.id, bad.id])
    assert slow.id in until(job, state="pending", reason="dependency").message
    gate.open()
    assert outcome(job) == MET


def test_failure_cancels_a_chain_and_retry_revives_it(cluster):
    first = cluster.submit("test -e data")
    second = cluster.submit("true", after=[first])
    third = cluster.submit("true", after=[second])
    assert outcome(second) == outcome(third) == UNMET
    assert first.id in second.info().message

    cluster.broker.restart()
    (cluster.work / "data").touch()
    cluster.client.retry([first.id])
    assert outcome(third) == MET
    assert [job.info().attempt for job in (first, second, third)] == [2, 1, 1]


def test_retry_does_not_revive_a_job_that_its_user_cancelled(cluster, gate):
    parent = cluster.submit(gate.command)
    child = cluster.submit("true", after=[parent])
    child.cancel()
    gate.open(exit_code=1)
    parent.wait()
    gate.open()
    cluster.client.retry([parent.id])
    assert outcome(parent) == MET
    assert outcome(child) == ("cancelled", "user")


def test_dependents_wait_through_automatic_retries(cluster):
    flaky = cluster.submit('test "$TASKQ_ATTEMPT" = 2', retries=1, hold=True)
    report, alarm = (
        cluster.submit("true", after=[flaky]),
        cluster.submit("true", after_fail=[flaky]),
    )
    cluster.client.release([flaky.id])
    assert (outcome(report), outcome(alarm)) == (MET, UNMET)


def test_train_then_evaluate_from_the_shell(cluster):
    cluster.add_node(gpus=2)
    train = cluster.shell.submit("--gpus", 2, "--name", "train", "-c", "echo weights >model")
    evaluate = cluster.shell.submit("--gpus", 2, "--after", train, "--name", "eval", "cat", "model")
    cluster.submit("true", name="unrelated")
    cluster.taskq("wait", evaluate)
    assert cluster.taskq("logs", evaluate).stdout == "weights\n"
    graph = cluster.taskq("graph", train).stdout
    assert [name in graph for name in ("train", "eval", "unrelated")] == [True, True, False]


def test_submit_says_when_a_dependency_has_already_failed(cluster, node):
    failed = cluster.submit("false").wait()
    result = cluster.taskq("submit", "--after", failed.id, "true")
    assert result.stdout == "2\n"
    assert result.stderr == "note: job 2 is cancelled: it depends on job 1, which failed\n"
