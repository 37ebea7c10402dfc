"""Many jobs in one request."""

import re
import subprocess

import pytest

from taskq import Client, Draft, InvalidInput, Refused
from taskq.submit.drafts import in_one_request
from taskq_protocol.wire import codec


def test_graph_in_one_request(cluster, node, monkeypatch):
    monkeypatch.setenv("INHERITED", "i")
    (cluster.work / "sub").mkdir()
    earlier = cluster.submit("true")
    failing = Draft("exit 3")
    jobs = cluster.client.submit_many(
        [
            "echo $INHERITED $A $B $PWD",
            {"command": "echo $INHERITED $A $B $PWD", "env": {"B": 2}, "cwd": "sub"},
            Draft("echo $INHERITED $A", clean_env=True),
            failing,
            Draft(["true"], after=failing),
            Draft(["true"], after_fail=[failing], array=range(2), priority=5),
        ],
        env={"A": 1},
        after=iter([earlier]),
        priority=9,
    )
    ended = [job.wait() for job in jobs]
    assert [job.logs() for job in jobs[:3]] == [
        f"i 1 {cluster.work}\n",
        f"i 1 2 {cluster.work}/sub\n",
        "1\n",
    ]
    assert [job.state for job in ended[3:]] == ["failed", "cancelled", "succeeded"]
    assert [job.priority for job in ended] == [9, 9, 9, 9, 9, 5]
    assert {each.id for each in ended[4].dependencies} == {earlier.id, failing.id}


def test_one_refusal_queues_nothing(cluster, node):
    with pytest.raises(Refused, match=r"jobs\[2\]: .*GPU"):
        cluster.client.submit_many(["true", "true", Draft("true", gpus=9)])
    with pytest.raises(Refused, match=r"jobs\[1\]: bad dependency"):
        cluster.client.submit_many(["true", Draft("true", after=99)])
    assert cluster.client.submit_many([]) == cluster.client.jobs() == []
    assert cluster.submit("true").id == "1"


def test_batch_outlives_the_broker(cluster, node):
    first = Draft("true", hold=True)
    jobs = cluster.client.submit_many([first, *[Draft("echo $PATH", after=first)] * 3])
    cluster.broker.kill()
    cluster.broker.start()
    assert [job.info().reason for job in jobs] == ["held", *["dependency"] * 3]
    cluster.client.release(first)
    assert cluster.client.wait(jobs).counts.succeeded == 4


def test_snapshots_are_taken_and_go_again_with_a_refusal(cluster, node, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/inherited")
    subprocess.run(["git", "init", "-q"], check=True)
    (cluster.work / "code").write_text("old ")
    with pytest.raises(Refused):
        cluster.client.submit_many(["true", Draft("true", gpus=9)], snapshot=True)
    assert not list(cluster.work.glob(".taskq/*/tree"))

    [job] = cluster.client.submit_many(["cat code; echo $PYTHONPATH"], snapshot=True, hold=True)
    (cluster.work / "code").write_text("new ")
    cluster.client.release(job)
    assert re.fullmatch(r"old .*:/inherited\n", "".join(job.follow()))


def test_environment_is_sent_once(monkeypatch):
    monkeypatch.setenv("LARGE", "a long value")
    drafts = [Draft("true", cwd=f"/runs/{number}") for number in range(50)]
    with in_one_request(drafts, {}, lambda submit, _: submit) as request:
        assert codec.pack(request).count(b"a long value") == 1


@pytest.mark.parametrize(
    ("jobs", "complaint"),
    [
        ("echo one", "a list of jobs"),
        ({"command": "true"}, "a list of jobs"),
        (["true", None], r"jobs\[1\]: there is no command"),
        ([{"command": "true", "gpu": 1}], "did you mean 'gpus'"),
        ([Draft("true", after=Draft("later"))], "has not been submitted"),
        (iter(lambda: "true", None), "in parts"),
    ],
)
def test_bad_batch(sandbox, jobs, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        Client().submit_many(jobs)
