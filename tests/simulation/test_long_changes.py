"""A `cancel` or `hold` that takes many rounds, between which the scheduler runs."""

from itertools import count

import pytest

from taskq_broker.core import blocking
from taskq_broker.core.requests import commands
from taskq_broker.core.revoked_users import end_queue
from taskq_broker.core.steps import Pace, Unfinished, step
from taskq_protocol.messages.requests import Cancel, Hold
from taskq_protocol.messages.specs import ArraySpec
from tests.simulation.bench import Bench
from tests.simulation.test_redoing import ANN, after, update


def carry_out(bench, rule, request):
    """The jobs that started before its last step."""
    bench.cluster.pace, running = Pace(count().__next__), set(bench.runs)
    result, started = rule(bench.cluster, ANN, request), set()
    assert isinstance(result, Unfinished)
    while isinstance(result, Unfinished):
        bench.settle()
        for id in [id for id, run in bench.runs.items() if run.stopping]:
            bench.end(id)
        started |= bench.runs.keys() - running
        result = step(bench.cluster.pace, result.steps)
    bench.settle()
    return started


@pytest.fixture
def bench():
    bench = Bench()
    bench.add_node(["T4", "T4"])
    return bench


def bulk(bench):
    return bench.submit(array=ArraySpec(list(range(1000))), gpus=3)


def test_cancel_starts_none_of_its_jobs_in_the_room_that_it_makes(bench):
    first, (waits, spared) = bench.submit(gpus=2), (bench.submit(gpus=1) for _ in range(2))
    other, _ = bench.submit("bob", gpus=1), bulk(bench)
    runs = bench.submit(gpus=2)
    for id in (waits, spared, other):
        bench.hold(id)
    bench.end(first)
    for id in (waits, spared, other):
        update(bench, id, caller=ANN._replace(user=bench.users[id]), hold=False)
    assert list(bench.runs) == [runs]

    request = Cancel(ids=[str(waits), f"{other + 1}-{runs}"])
    assert carry_out(bench, commands.on_cancel, request) == {other}
    assert bench.runs.keys() == {other, spared}


def test_cancel_does_not_set_off_its_own_follower_of_a_later_job(bench):
    follower = bench.submit(**after(bulk(bench)))
    bulk(bench)
    later = bench.submit(gpus=3)
    update(bench, follower, replaced=("afterok",), **after(later, kind="afterany"))
    assert carry_out(bench, commands.on_cancel, Cancel(states=["pending"])) == set()
    assert not bench.cluster.submissions


def test_hold_lets_none_of_its_jobs_into_the_room_that_was_reserved_for_another(bench):
    bench.submit(gpus=1)
    small = bench.submit(gpus=2)
    bulk(bench)
    large = bench.submit(gpus=2, priority=1)
    update(bench, small, gpus=1)
    assert small not in bench.runs
    assert carry_out(bench, commands.on_hold, Hold(ids=[f"{small}-{large}"])) == set()


def test_a_job_says_that_it_waits_while_a_revoked_users_jobs_are_cancelled(bench):
    last = bulk(bench)
    bench.cluster.pace = Pace(count().__next__)
    end_queue(bench.cluster, "ann", last)
    waits = bench.submit("bob", gpus=1)
    said = "no job starts: the jobs of a revoked user are being cancelled"
    assert bench.info(waits).message == said
    while bench.cluster.cascades:
        blocking.go_on(bench.cluster)
    bench.settle()
    assert list(bench.runs) == [waits]
