"""Each change of a job, a node or a GPU leaves an event in the ledger."""

import pytest
from msgspec.structs import replace

from taskq_broker.core.news import node_lifecycle
from taskq_broker.core.requests import commands
from taskq_broker.model.callers import Caller
from taskq_protocol.messages import events
from taskq_protocol.messages.attempts import Ended, Outcome
from taskq_protocol.messages.requests import Release
from taskq_protocol.values.ids import JobId
from tests.simulation.bench import GIB, Bench

FIRST, SECOND = JobId(1), JobId(2)


class Reader:
    def __init__(self, bench):
        self._ledger, self._cursor = bench.ledger, 0
        self.news()

    def news(self):
        page = self._ledger.events(after=self._cursor, most=100)
        self._cursor = page[-1].cursor if page else self._cursor
        return [stored.event for stored in page]


@pytest.fixture
def bench():
    bench = Bench()
    bench.add_node(["T4"])
    yield bench
    bench.ledger.close()


@pytest.fixture
def reader(bench):
    return Reader(bench)


def report(bench, report):
    node_lifecycle.on_report(bench.cluster, bench.cluster.nodes["node0"], report)
    bench.settle()


def test_a_job_that_succeeds_leaves_four_events(bench, reader):
    bench.end(bench.submit(gpus=1))
    assert reader.news() == [
        events.JobSubmitted(FIRST, "ann"),
        events.JobDispatched(FIRST, 1, ("node0",)),
        events.JobStarted(FIRST, 1),
        events.JobEnded(FIRST, "succeeded"),
    ]
    assert reader.news() == []


def test_what_a_user_does_to_jobs_is_told(bench, reader):
    running, waiting = bench.submit(gpus=1), bench.submit(gpus=1)
    reader.news()
    bench.hold(waiting)
    bench.hold(waiting)
    bench.promote(waiting)
    commands.on_release(bench.cluster, Caller("ann"), Release(ids=[str(waiting)]))
    bench.cancel(waiting)
    bench.cancel(running)
    assert reader.news() == [
        events.JobHeld(SECOND),
        events.JobUpdated(SECOND, ("priority",)),
        events.JobReleased(SECOND),
        events.JobEnded(SECOND, "cancelled", "user", "cancelled by ann"),
        events.JobCancelling(FIRST, "ann"),
    ]


def test_a_preempted_job_is_told_to_wait_again(bench, reader):
    victim = bench.submit(gpus=1, preemptible=True)
    reader.news()
    bench.submit(gpus=1)
    bench.end(victim)
    assert [event for event in reader.news() if event.job == FIRST] == [
        events.JobPreempted(FIRST, "2"),
        events.AttemptAborted(FIRST, 1, Outcome("preempted", "made room for job 2")),
        events.JobRequeued(FIRST),
    ]


def test_a_reason_from_a_newer_agent_is_a_failure_and_is_kept(bench, reader):
    number, outcome = bench.submit(), Outcome("meteor", "hit in caf\udce9")
    ended = Ended(key=bench.runs[number].key, outcome=outcome, duration=1)
    node_lifecycle.on_progress(bench.cluster, bench.cluster.nodes["node0"], ended)
    bench.settle()
    assert reader.news()[-1] == events.JobEnded(FIRST, "failed", "meteor", outcome.message)
    assert (bench.info(number).state, bench.info(number).reason) == ("failed", "meteor")


def test_changes_of_a_node_and_its_gpus_are_told(bench, reader):
    box = bench.boxes["node0"]
    bench.toggle_outsider(box, 0)
    bench.toggle_outsider(box, 0)
    bench.toggle_drain(box)
    report(bench, replace(box.report(), cpus=2, problem="its disk is full"))
    node = bench.cluster.nodes["node0"]
    node_lifecycle.on_disconnected(bench.cluster, node, "its agent is silent")
    node_lifecycle.remove(bench.cluster, node, "it was revoked")
    bench.settle()
    assert reader.news() == [
        events.GpuChanged("node0", "0", "0", "foreign"),
        events.GpuChanged("node0", "0", "0", "free"),
        events.NodeDrained("node0", "root"),
        events.NodeResized("node0", 1, 2, 8 * GIB),
        events.NodeProblem("node0", "its disk is full"),
        events.NodeUnreachable("node0", "its agent is silent"),
        events.NodeRemoved("node0"),
    ]


def test_readings_and_a_gpu_that_settles_cost_no_commit(bench):
    usual = bench.boxes["node0"].report()
    gpu = replace(usual.gpus[0], state="settling", utilization=80, memory_used_mib=900)
    node_lifecycle.on_report(
        bench.cluster, bench.cluster.nodes["node0"], replace(usual, gpus=[gpu])
    )
    assert not bench.cluster.changes
