"""The broker's outbox, over hours, with nodes that do as the test says."""

import pytest
from msgspec.structs import replace

from taskq_broker.core.news import node_lifecycle, waste
from taskq_broker.model.instant import Instant
from taskq_broker.server.notices.outbox import Outbox
from taskq_broker.server.notices.routing import senders
from taskq_protocol import limits
from taskq_protocol.messages.attempts import Deliver, Delivered, Measured
from taskq_protocol.messages.features import NOTICES
from taskq_protocol.messages.usage import Consumption
from tests.simulation.bench import Bench

COMMAND, URL = ("cmd:tell",), ("json://localhost/secret",)
DAY = 86400


class Office(Bench):
    def __init__(self, nodes):
        super().__init__()
        self.outbox, self.ordered = Outbox(self.cluster, self.ledger.notices), []
        for _ in range(nodes):
            self.cluster.nodes[self.add_node(["T4"]).name].report.features = (NOTICES,)

    def run(self, user="ann", **options):
        self.end(number := self.submit(user, **options))
        return number

    def notices(self, number):
        return self.ledger.notices.latest_of(number, 100)

    def answer(self, problem=None):
        """The oldest order, whose node it returns."""
        name, order = self.ordered.pop(0)
        self.outbox.on_delivered(self.cluster.nodes[name], Delivered(order.key, problem))
        self.settle()
        return name

    def unplug(self, name):
        node_lifecycle.on_disconnected(self.cluster, self.cluster.nodes[name], "it is gone")

    def wait(self, seconds):
        self.now = self.cluster.clock.wall = self.now + seconds
        self.cluster.now = Instant(self.now, self.now)
        for node in (node for node in self.cluster.nodes.values() if node.connected):
            node.heard_at = self.now
        self.outbox.give_up_on_silent_nodes()
        self.settle()

    def settle(self):
        self.outbox.before_commit()
        super().settle()
        if self.outbox.next_deadline <= self.now:
            self.settle()

    def _hear(self, name, news):
        super()._hear(name, news)
        self.outbox.before_commit()

    def _obey(self, name, order):
        if isinstance(order, Deliver):
            self.ordered.append((name, order))
        else:
            super()._obey(name, order)


@pytest.mark.parametrize(("target", "nodes"), [(COMMAND, {"node1"}), (URL, {"node0", "node1"})])
def test_tries_slow_down_and_end_and_only_a_url_moves_to_other_nodes(target, nodes):
    office = Office(2)
    job, began, tried = office.run(notify=target, on=("node1",)), office.now, []
    while office.ordered:
        tried.append(office.answer("it is down"))
        assert not office.ordered
        if due := office.notices(job)[0].due:
            assert office.outbox.next_deadline == due
            office.wait(due - office.now)
    [notice] = office.notices(job)
    assert (notice.state, notice.tries, notice.problem) == ("failed", 11, "it is down")
    assert (tried[0], set(tried), round((office.now - began) / 3600)) == ("node1", nodes, 8)
    assert notice.target.endswith("***")
    assert list(office.ledger.prunable(office.now, None)) == [job]


def test_one_users_backlog_goes_a_few_at_a_time_in_order_and_holds_up_nobody():
    office = Office(1)
    jobs = [office.run(notify=COMMAND, notify_on=("start", "end")) for _ in range(50)]
    assert [order.letter.occasion for _, order in office.ordered] == ["start"] * 4
    office.run(notify=URL)
    assert office.ordered[-1][1].letter.target == URL[0]
    for number in range(20):
        office.run(notify=(f"cmd:tell {number}",))
    assert len(office.ordered) == limits.NOTICES_A_USER
    office.run("bob", notify=COMMAND)
    assert office.ordered[-1][1].user == "bob"
    assert list(office.ledger.prunable(office.now, None)) == []
    while office.ordered:
        assert sum(order.user == "ann" for _, order in office.ordered) <= limits.NOTICES_A_USER
        office.answer()
    assert {(it.state, it.tries) for job in jobs for it in office.notices(job)} == {("sent", 1)}


def test_try_on_a_silent_node_is_repeated_elsewhere_only_after_a_while():
    office = Office(2)
    job = office.run(notify=COMMAND, on=("node1",))
    office.ordered.clear()
    office.unplug("node1")
    office.wait(200)
    assert not office.ordered
    office.wait(200)
    assert "may have been sent" in office.notices(job)[0].problem
    office.wait(2)
    assert office.answer() == "node0"


def test_with_no_other_node_the_same_try_is_ordered_again_and_a_week_is_the_end():
    office = Office(1)
    first = office.run(notify=COMMAND)
    [(_, order)] = office.ordered
    office.unplug("node0")
    office.wait(DAY)
    office.cancel(second := office.submit(notify=COMMAND, cpus=99))
    office.wait(5 * DAY)
    assert [(it.key, it.tries) for it in office.notices(first)] == [(order.key, 0)]
    for _ in range(2):
        office.wait(2 * DAY)
    assert [office.notices(job)[0].state for job in (first, second)] == ["failed"] * 2
    assert "no node that is up" in office.notices(second)[0].problem


def test_only_a_node_that_would_run_the_users_job_sends_for_them():
    office = Office(4)
    cluster, reports = office.cluster, [node.record for node in office.cluster.nodes.values()]
    changes = [{"features": ()}, {"only_user": "bob"}, {}, {"beside_broker": True}]
    for record, change in zip(reports, changes, strict=True):
        record.report = replace(record.report, **change)
    cluster.is_privileged = lambda user: user == "admin"

    def names(user, voucher=None, ran_on=None):
        return [node.name for node in senders(cluster, user, voucher, ran_on)]

    assert names("ann") == ["node3", "node2"]
    assert names("ann", voucher="node2") == names("ann", ran_on="node2") == ["node2", "node3"]
    assert names("admin", voucher="node2") == ["node2"]
    assert names("root") == []


def test_each_idle_spell_is_told_once():
    office = Office(1)
    job = office.submit(gpus=1, notify=COMMAND, notify_on=("idle",))
    for minutes, idle, told in [(20, 20, 0), (20, 40, 1), (20, 60, 1), (20, 5, 1), (30, 35, 2)]:
        office.wait(minutes * 60)
        news = Measured(office.runs[job].key, Consumption(), idle={"0": idle * 60})
        waste.on_measured(office.cluster, office.cluster.nodes["node0"], news)
        office.settle()
        assert len(office.notices(job)) == told
