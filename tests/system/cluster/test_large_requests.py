"""A large request is carried out in steps, between which others are served."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from taskq_broker.core import steps
from taskq_broker.core.requests import admission
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.instant import Instant
from taskq_broker.model.members import Member
from taskq_broker.server.broker import Broker
from taskq_protocol.host.config import Config
from taskq_protocol.messages import requests
from taskq_protocol.messages.administration import Revoke
from taskq_protocol.messages.specs import ArraySpec, Dependency
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Reply
from taskq_protocol.wire.keys import KeyPair
from tests.harness import eventually
from tests.harness.wire import new_call, submission

TASKS = 30_000


def test_a_cascade_outlasts_a_kill_of_the_broker(cluster):
    first = cluster.submit("true", wait_for_node=True)
    array = cluster.submit("true", array=f"1-{TASKS}", after=first, wait_for_node=True)
    last = cluster.submit("true", after=f"{array}_{TASKS}", wait_for_node=True)
    with ThreadPoolExecutor() as pool:
        cancelling = pool.submit(first.cancel)
        eventually(lambda: array.info().task_counts.cancelled)
        cluster.broker.kill()
        cluster.broker.start()
        cancelling.result()
    assert last.wait().reason == "dependency"
    assert array.info().task_counts.cancelled == TASKS


class Head:
    """A broker without sockets, whose every step is as short as can be if it is `hurried`."""

    credential = 0

    def __init__(self, path, *, hurried):
        self.ledger, self._hurried = Ledger(open_database(path), path), hurried
        self.ledger.db.execute("PRAGMA synchronous = OFF")
        self._replies, self._seconds = {}, 0
        self.restart()

    def restart(self):
        pace = steps.Pace(count().__next__ if self._hurried else lambda: 0)
        self.broker = Broker(self.ledger, Config(), Instant(0, 0), pace=pace)

    def close(self):
        self.ledger.close()

    def send(self, data):
        reply = codec.Decoder(Reply).decode(data)
        self._replies[reply.id] = reply
        return True

    def round(self, call=None, seconds=0):
        self._seconds += seconds
        self.broker.begin_round(Instant(self._seconds, self._seconds))
        if call:
            self.broker.receive(self, codec.encode(call))
        self.broker.end_round()
        return call and self._replies.pop(call.id, None)

    def finish(self, call):
        reply = self.round(call)
        while not reply or self.broker.cluster.cascades:
            self.round()
            reply = reply or self._replies.pop(call.id, None)
        return reply.refusal or reply.result

    def ask(self, request):
        return self.finish(new_call(request))

    def state(self):
        cluster = self.broker.cluster
        jobs = self.ask(requests.ListJobs())["jobs"]
        return (
            [(job["id"], job["state"], job["reason"], job["priority"]) for job in jobs],
            sorted(entry for queue in cluster.scheduler.backlog.queues.values() for entry in queue),
            sorted(cluster.submissions),
        )


@pytest.fixture(scope="module", autouse=True)
def short_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "_LEAST_WORK", 1)
        patch.setattr("taskq_broker.core.adopting._JOBS_A_READ", 7)
        yield


def array_after(dependencies=(), limit=None):
    array = ArraySpec(list(range(20)), limit=limit)
    return submission("true", wait_for_node=True, array=array, dependencies=list(dependencies))


ids = st.sampled_from(["1", "2", "3", "4", "1_3", "2_0-9", "1-3"])
kinds = st.sampled_from(["afterok", "afterany", "afternotok", "aftercorr", "after"])
submits = st.builds(
    array_after,
    st.lists(st.builds(Dependency, kinds, ids), max_size=2),
    st.sampled_from([None, 18]),
)
changes = st.builds(
    lambda kind, named: kind(ids=named),
    st.sampled_from([requests.Cancel, requests.Retry, requests.Hold, requests.Release]),
    st.lists(ids, min_size=1, max_size=2),
)


@settings(max_examples=15)
@given(st.lists(submits, min_size=3, max_size=5), st.lists(changes, min_size=3, max_size=8))
def test_steps_end_where_one_go_would(tmp_path_factory, first, then):
    folders = (tmp_path_factory.mktemp("head") / "ledger.db" for _ in range(2))
    with (
        closing(Head(next(folders), hurried=False)) as whole,
        closing(Head(next(folders), hurried=True)) as split,
    ):
        for request in [array_after(), array_after(), *first, *then]:
            assert split.ask(request) == whole.ask(request)
            assert split.state() == whole.state()
        before = split.state()
        split.restart()
        assert split.state() == before


@pytest.fixture
def head(tmp_path):
    with closing(Head(tmp_path / "ledger.db", hurried=True)) as head:
        head.ask(array_after())
        yield head


@pytest.mark.parametrize("kind", ["afterok", "aftercorr"])
def test_others_are_served_during_a_cascade_and_a_restart_finishes_it(head, kind):
    def cancelled():
        return head.round(new_call(requests.ShowJob("2"))).result["task_counts"]["cancelled"]

    head.ask(array_after([Dependency(kind, "1")]))
    head.round(new_call(requests.Cancel(ids=["1"])))
    while not (before := cancelled()):
        pass
    assert before < 20
    head.restart()
    head.ask(requests.Ping())
    gone = head.ask(requests.ShowJob("1"))["task_counts"]["cancelled"]
    assert cancelled() == (20 if kind == "afterok" else gone)


def test_a_bulk_of_jobs_waits_until_its_dependencies_are_linked(head, monkeypatch):
    monkeypatch.setattr(admission, "BULK", 0)
    head.ask(requests.Cancel(ids=["1_0"]))
    entries = [
        (array_after(), 0, []),
        (array_after(), 0, [("afterok", 0)]),
        (array_after([Dependency("afterok", "1")]), 0, []),
        (array_after([Dependency("aftercorr", "1")]), 0, []),
        (array_after(), 0, [("afterany", 2)]),
    ]
    head.ask(requests.SubmitMany(environments=[{}], entries=entries))
    jobs, queue, _ = linked = head.state()
    assert [id for id, state, *_ in jobs if state == "cancelled"] == [
        *("1_0", *(f"4_{task}" for task in range(20)), "5_0")
    ]
    assert {entry.number for entry in queue} == {1, 2, 6}
    head.restart()
    assert head.state() == linked


def test_an_array_may_end_between_the_linking_of_two_that_it_follows(head):
    head.ask(array_after())
    head.ask(requests.Cancel(ids=["1"]))
    cluster = head.broker.cluster
    head.ask(array_after([Dependency("aftercorr", "1"), Dependency("aftercorr", "2")]))
    assert head.ask(requests.ShowJob("3"))["task_counts"]["cancelled"] == 20
    assert head.broker.cluster is cluster, "an internal error made it reload the ledger"


@pytest.mark.parametrize("retried", ["1", "2"], ids=["by another, of what she follows", "her own"])
def test_a_retry_under_way_reopens_no_more_of_a_revoked_users_jobs(head, retried, monkeypatch):
    administrator, key = head.credential, KeyPair.generate().public
    cluster = head.broker.cluster
    cluster.members[key] = Member(kind="user", name="carol", since=0)
    head.credential = key
    head.ask(array_after([Dependency("afterok", "1")]))
    head.credential = administrator if retried == "1" else key
    head.ask(requests.Cancel(ids=[retried]))
    head.round(retry := new_call(requests.Retry(ids=[retried])))
    while not cluster.unfinished_by_user["carol"]:
        head.round()
    monkeypatch.setattr(steps, "_LEAST_WORK", 1000)  # so the revocation overtakes it
    head.credential = administrator
    head.ask(Revoke("carol"))
    while retry.id not in head._replies:
        head.round()
    assert head.ask(requests.ShowJob("2"))["task_counts"]["cancelled"] == 20


def test_a_repeated_call_joins_the_first_and_is_told_to_wait(head):
    call = new_call(requests.Cancel(ids=["1"]))
    assert head.round(call) is None
    assert head.round(call, seconds=3).refusal.underway
    assert head.finish(call)["count"] == 20


@pytest.mark.parametrize("rounds", range(1, 6))
def test_a_submit_that_a_crash_cuts_short_is_queued_once(head, rounds):
    call = new_call(array_after([Dependency("aftercorr", "1")]))
    for _ in range(rounds * 4):
        head.round(call)
    head.restart()
    assert head.finish(call)["id"] == "2"
    assert head.ask(requests.Ping())["pending"] == 40


def test_a_retry_that_a_crash_cuts_short_is_not_done_over(head):
    head.ask(requests.Cancel(ids=["1"]))
    call = new_call(requests.Retry(ids=["1"]))
    while not head.ask(requests.Ping())["pending"]:
        head.round(call)
    head.restart()
    assert "cut short" in head.finish(call).message
