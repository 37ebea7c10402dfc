"""What the broker saves on a large queue and a large fleet must change nothing that it knows."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from taskq_broker.core import node_lifecycle
from taskq_protocol.messages.nodes import GpuProcess
from taskq_protocol.messages.specs import Conditions
from tests.simulation.bench import Bench


@pytest.fixture
def bench():
    bench = Bench()
    with closing(bench.ledger):
        yield bench


def report(bench, box, **changes):
    """Says whether the scheduler must look again."""
    usual, node = box.report(), bench.cluster.nodes[box.name]
    changed = replace(usual, gpus=[replace(gpu, **changes) for gpu in usual.gpus])
    node_lifecycle.on_report(bench.cluster, node, changed)
    assert node.report == changed
    return bench.cluster.scheduler.needs_pass


def test_jobs_share_what_they_have_in_common_and_keep_the_rest(bench):
    options = {"a": "1", "b": "2"}
    bench.submit(conditions=Conditions(nice=5), name="first", env=options)
    bench.submit(conditions=Conditions(nice=5), name="second", env=dict(reversed(options.items())))
    bench.submit("ben", conditions=Conditions(nice=6))
    first, second, third = submissions = list(bench.cluster.submissions.values())
    assert second.spec.conditions is first.spec.conditions
    assert [each.spec for each in submissions] == list(bench.specs.values())
    assert list(second.spec.env) == ["b", "a"]
    assert (second.user, third.user) == ("ann", "ben")


def test_readings_are_kept_but_take_no_pass_unless_the_gpu_is_shared(bench):
    box = bench.add_node(["A100"])
    readings = {"memory_used_mib": 900, "utilization": 50, "processes": [GpuProcess(pid=7)]}
    assert not report(bench, box, **readings)
    assert not bench.cluster.changes

    assert bench.submit(gpus=1, gpu_fraction=0.25) in bench.runs
    assert report(bench, box, **readings | {"memory_used_mib": 30000})


def test_an_outsider_among_the_readings_is_noticed_at_once(bench):
    box = bench.add_node(["A100"])
    assert report(bench, box, utilization=50, state="foreign")
    assert [event.state for _, event in bench.cluster.changes.events] == ["foreign"]
