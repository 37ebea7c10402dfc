"""A hold of tasks that a node has lined up, step by step."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests import commands
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.scheduling import schedule
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_protocol.errors import NotReady
from taskq_protocol.messages.attempts import Ended, HandedBack, Outcome, Started
from taskq_protocol.messages.requests import Hold
from taskq_protocol.messages.specs import ArraySpec
from tests.harness.wire import submission
from tests.simulation.bench import Bench

ANN, DONE, TASKS = Caller("ann"), 20, 100


@pytest.fixture
def cluster():
    """One CPU has run the first tasks in no time, and more are lined up behind the next."""
    bench = Bench()
    cluster, box = bench.cluster, bench.add_node([], cpus=1)
    node_lifecycle.on_report(cluster, cluster.nodes[box.name], replace(box.report(), lines_up=True))
    on_submit(cluster, ANN, submission("true", array=ArraySpec(list(range(TASKS)))))
    schedule(cluster)
    for task in range(DONE):
        key = cluster.submissions[1].jobs[task].attempt.key
        hear(cluster, Ended(key=key, outcome=Outcome(exit_code=0), duration=0.001))
    with closing(bench.ledger):
        yield cluster


def hear(cluster, news):
    node_lifecycle.on_progress(cluster, cluster.nodes["node0"], news)
    schedule(cluster)


def hold(cluster):
    return commands.on_hold(cluster, ANN, Hold(ids=["1"])).count


def test_the_answer_waits_until_each_has_started_or_come_back(cluster):
    jobs = cluster.submissions[1].jobs.values()
    first, *others = (job for job in jobs if job.lined_up)
    assert len(others) > 5
    with pytest.raises(NotReady):
        hold(cluster)
    hear(cluster, Started(first.attempt.key, None))
    for job in others:
        with pytest.raises(NotReady):
            hold(cluster)
        hear(cluster, HandedBack(job.attempt.key, "its turn did not come"))

    assert hold(cluster) == TASKS - DONE - 1
    assert [job for job in jobs if job.attempt] == [first]
    assert not first.held


def test_a_node_that_says_nothing_does_not_keep_the_answer_back(cluster):
    cluster.now = Instant(cluster.now.wall + 5, cluster.now.monotonic + 5)
    lined_up = sum(job.lined_up for job in cluster.submissions[1].jobs.values())
    changed = commands.on_hold(cluster, ANN, Hold(ids=["1"]))
    assert changed.count == TASKS - DONE - lined_up
    assert changed.notes == [f"{lined_up} jobs may still start, on a node that does not answer"]
