"""A result that the broker has heard stands, whatever happens while the epilog runs."""

from contextlib import closing

import pytest

from taskq_broker.core.news import attempts, node_lifecycle, silence
from taskq_broker.core.requests import commands
from taskq_broker.model.callers import Caller
from taskq_protocol.messages.attempts import Outcome, Relayed, Sync
from taskq_protocol.messages.requests import Cancel
from tests.simulation.bench import Bench

RESULTS = [(0, "succeeded"), (3, "failed")]


class Site(Bench):
    def __init__(self):
        super().__init__()
        self.box = self.add_node(["T4"])
        self.node = self.cluster.nodes[self.box.name]

    def begin_epilog(self, number, exit_code=0):
        run, outcome = self.runs[number], Outcome("exit" if exit_code else None, None, exit_code)
        word = Relayed(run.key, message="epilog", of_a_hook=True, outcome=outcome)
        for name in run.allocations:
            attempts.on_relayed(self.cluster, self.cluster.nodes[name], word)
        self.settle()
        return number

    def end_epilog(self, number, exit_code=0):
        self.runs[number].stopping = False
        self.end(number, exit_code)

    def result(self, number):
        return self.info(number).state, self.info(number).attempt


@pytest.fixture
def site():
    site = Site()
    with closing(site.ledger):
        yield site


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize(("exit_code", "state"), RESULTS)
def test_cancel_comes_too_late(site, exit_code, state, nodes):
    site.add_node(["T4"])
    job = site.begin_epilog(site.submit(gpus=1, nodes=nodes), exit_code)
    changed = commands.on_cancel(site.cluster, Caller("ann"), Cancel(ids=[str(job)]))
    assert changed.count == 0
    assert changed.notes == [f"job {job} has already {state}, and ends with its epilog"]
    assert site.info(job).state == "running"
    site.end_epilog(job, exit_code)
    assert site.result(job) == (state, 1)


def test_cancel_still_prevents_a_retry(site):
    job = site.begin_epilog(site.submit(retries=1), 3)
    site.cancel(job)
    site.end_epilog(job, 3)
    assert site.result(job) == ("cancelled", 1)


def test_preemption_comes_too_late(site):
    job = site.begin_epilog(site.submit(gpus=1, preemptible=True))
    urgent = site.submit("bob", gpus=1)
    assert urgent not in site.runs
    site.end_epilog(job)
    assert (site.result(job), list(site.runs)) == (("succeeded", 1), [urgent])


@pytest.mark.parametrize(("exit_code", "state"), RESULTS)
def test_cancel_ends_the_wait_for_a_node_that_is_out_of_reach(site, exit_code, state):
    job = site.begin_epilog(site.submit(), exit_code)
    node_lifecycle.on_disconnected(site.cluster, site.node, "it is silent")
    site.cancel(job)
    assert site.result(job) == (state, 1)


@pytest.mark.parametrize("mishap", ["power cut", "revoked", "lease"])
def test_success_is_not_run_again_when_its_node_is_lost(site, mishap):
    job = site.begin_epilog(site.submit(retries=1))
    cluster, node = site.cluster, site.node
    if mishap == "power cut":
        node_lifecycle.on_sync(cluster, node.name, Sync("later", site.box.report(), []))
    elif mishap == "revoked":
        node_lifecycle.remove(cluster, node, "it was revoked")
    else:
        cluster.submissions[job].jobs[None].attempt.lease = 60.0
        node_lifecycle.on_disconnected(cluster, node, "it is silent")
        site.wait(100)
        silence.on_silence(cluster, node)
    site.settle()
    assert site.result(job) == ("succeeded", 1)
