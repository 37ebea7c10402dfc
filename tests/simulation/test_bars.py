"""A node whose prolog has failed for some work is given other work, and no job fails for it."""

import pytest
from msgspec.structs import replace

from taskq_broker.core.news import node_lifecycle
from taskq_protocol.messages.attempts import HandedBack, Launch
from taskq_protocol.messages.nodes import Bar
from taskq_protocol.messages.specs import ArraySpec
from tests.simulation.bench import Bench


@pytest.fixture
def bench():
    return Bench()


def report(bench, box, *bars, problem=None):
    news = replace(
        box.report(), bars=tuple(Bar(*bar, "it failed") for bar in bars), problem=problem
    )
    node_lifecycle.on_report(bench.cluster, bench.cluster.nodes[box.name], news)
    bench.settle()


def test_barred_job_lets_those_behind_it_go_and_starts_when_the_bar_is_lifted(bench):
    report(bench, box := bench.add_node(["T4"]), problem="set aside")
    first, second = (bench.submit(gpus=1) for _ in range(2))
    report(bench, box, ("ann", str(first)))
    assert list(bench.runs) == [second]
    assert bench.info(first).message == "waits for a node: on node0, it failed"
    bench.end(second)
    assert not bench.runs
    report(bench, box)
    assert list(bench.runs) == [first]


def test_bar_on_a_task_leaves_the_rest_of_its_array(bench):
    report(bench, box := bench.add_node(["T4", "T4"]), problem="set aside")
    number = bench.submit(gpus=1, array=ArraySpec(indices=[0, 1]))
    report(bench, box, ("ann", f"{number}_0"))
    assert list(bench.runs) == [f"{number}_1"]


def test_barred_users_new_jobs_are_taken_and_go_elsewhere(bench):
    report(bench, bench.add_node(["T4"]), ("ann", None))
    hers, his = bench.submit(gpus=1, wait_for_node=False), bench.submit("bob", gpus=1)
    assert list(bench.runs) == [his]
    bench.add_node(["T4"])
    assert list(bench.runs[hers].allocations) == ["node1"]


def test_job_that_one_node_can_never_run_waits_for_the_one_that_bars_it(bench, monkeypatch):
    report(bench, box := bench.add_node(["T4"]), ("ann", None))
    bench.add_node(["T4"])

    def decline(name, order):
        if isinstance(order, Launch):
            bench._hear(name, HandedBack(order.key, "no folder", unfit=True))

    with monkeypatch.context() as patch:
        patch.setattr(bench, "_obey", decline)
        number = bench.submit(gpus=1)
    assert bench.info(number).state == "pending"
    report(bench, box)
    assert list(bench.runs[number].allocations) == ["node0"]
