"""`cancel --tree` of more jobs than a round can take, while they go on submitting."""

from itertools import count

import pytest

from taskq_broker.core.requests import commands
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.steps import Pace, Unfinished, step
from taskq_broker.model.callers import Caller
from taskq_protocol.errors import Refused
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.requests import Cancel, Submit
from taskq_protocol.messages.specs import ArraySpec, JobSpec
from tests.simulation.bench import Bench

ANN = Caller("ann")


def submit_from(bench, parent, key=None, **fields):
    origin = Origin(str(parent), key or bench.runs[parent].key)
    spec = JobSpec(command=("work",), cwd="/", name="job")
    return on_submit(bench.cluster, ANN, Submit(spec=spec, environment={}, origin=origin, **fields))


def test_no_job_that_is_submitted_between_the_steps_escapes():
    bench = Bench()
    bench.add_node([], cpus=100)
    root = bench.submit()
    for _ in range(1100):
        submit_from(bench, root, hold=True)
    bench.settle()
    bench.cluster.pace = Pace(count().__next__)
    result, slipped_in = commands.on_cancel(bench.cluster, ANN, Cancel(ids=["1"], tree=True)), 0
    while isinstance(result, Unfinished):
        bench.settle()
        newest = max(bench.runs)
        if not bench.runs[newest].stopping:
            submit_from(bench, newest)
            slipped_in += 1
        result = step(bench.cluster.pace, result.steps)
    bench.settle()
    assert slipped_in > 1
    assert result.count == 1101 + slipped_in
    for number in list(bench.runs):
        with pytest.raises(Refused, match="cancelled with --tree"):
            submit_from(bench, number)
        bench.end(number)
    assert not bench.cluster.submissions


def test_submit_that_was_under_way_is_refused_though_its_job_has_gone():
    bench = Bench()
    bench.add_node([])
    root = bench.submit()
    key = bench.runs[root].key
    bench.cluster.pace = Pace(count().__next__)
    long = submit_from(bench, root, array=ArraySpec(list(range(3000))))
    assert commands.on_cancel(bench.cluster, ANN, Cancel(ids=["1"], tree=True)).count == 1
    bench.settle()
    bench.end(root)
    with pytest.raises(Refused, match="cancelled with --tree"):
        list(long.steps)
    bench.wait(3600)
    assert bench.info(int(submit_from(bench, root, key).id)).parent is None
