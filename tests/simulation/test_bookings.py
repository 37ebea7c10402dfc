"""Bookings, on the broker's core with faultless nodes, and then through seeded faults."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from msgspec.structs import replace

from taskq_broker.core import clock_jumps
from taskq_broker.core.requests import updating
from taskq_broker.core.requests.booking import on_book, on_unbook
from taskq_broker.core.requests.reconfiguring import reconfigure
from taskq_broker.core.steps import step
from taskq_broker.model.callers import Caller
from taskq_broker.model.directory import Identity
from taskq_broker.model.instant import Instant
from taskq_broker.scheduler.room import booked
from taskq_broker.server.views.bookings import booking_list
from taskq_broker.server.views.quotas import findings
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.host.clock import Uptime
from taskq_protocol.host.config import Duration, ProjectConfig
from taskq_protocol.messages.attempts import HandedBack, Launch, Ready, Started, Stop
from taskq_protocol.messages.bookings import Book, Unbook
from taskq_protocol.messages.requests import Update
from taskq_protocol.messages.specs import Begin
from tests.simulation.bench import GRACE, Bench
from tests.simulation.world import simulate

HOUR = 3600
ROOT = Caller("root", admin=True)


class Accounts:
    def look_up(self, user, groups):
        return Identity(exists=user in ("ann", "ben", "vision"))


class Lab(Bench):
    def __init__(self, *nodes, quota=None):
        super().__init__(quota)
        self.cluster.directory = Accounts()
        self.stalled = None  # the orders that the nodes sit on, while they do
        for gpus in nodes:
            self.add_node(["T4"] * gpus)

    def book(self, holder, gpus=None, start=0, end=HOUR, node="node0", by=ROOT, fixed=False):
        def moment(seconds):
            return Begin(self.now + seconds, None if fixed else seconds)

        request = Book(
            node=node,
            gpus=gpus,
            holder=holder,
            maintenance=holder is None,
            start=moment(start),
            end=moment(end),
        )
        made = step(self.cluster.pace, on_book(self.cluster, by, request))
        self.settle()
        return made.id

    def unbook(self, id, by=ROOT):
        on_unbook(self.cluster, by, Unbook(id))
        self.settle()

    def configure(self, projects=None, **broker):
        settings = self.cluster.settings
        broker = replace(settings.broker, **broker)
        reconfigure(self.cluster, replace(settings, broker=broker, projects=projects or {}))

    def pass_time(self, seconds):
        until = self.now + seconds
        while self.now < until:
            self.wait(until - self.now)
            self.cluster.clock.wall = self.now
            self.settle()

    def set_clock(self, by):
        clock, monotonic = self.cluster.clock, self.cluster.now.monotonic
        clock.observe(self.now, Uptime("boot", 0))
        self.now += by
        self.cluster.now = Instant(self.now, monotonic + 1)
        clock_jumps.on_jump(self.cluster, clock.observe(self.now, Uptime("boot", 0)))
        self.settle()

    def give_time(self, number, limit):
        request = Update(ids=[str(number)], time_limit=limit)
        updating.on_update(self.cluster, self._owner(number), request)

    def gpus_of(self, number):
        allocations = self.runs[number].allocations
        return {name: sorted(map(int, each.gpus)) for name, each in allocations.items()}

    def listed(self):
        return booking_list(self.cluster).bookings

    def _obey(self, name, order):
        if self.stalled is None:
            super()._obey(name, order)
        else:
            self.stalled.append(order)


def test_others_start_only_if_their_limit_and_grace_have_them_gone():
    lab = Lab(4)
    lab.book("ben", start=HOUR, end=2 * HOUR)
    endless, fits = lab.submit(gpus=1), lab.submit(gpus=1, time_limit=HOUR - GRACE - 5)
    but_for_grace = lab.submit(gpus=1, time_limit=HOUR - 5)
    share, on_cpus = lab.submit(gpus=1, gpu_fraction=0.5), lab.submit(cpus=0)
    assert list(lab.runs) == [fits]
    info = lab.info(endless)
    assert info.reason == "booking"
    assert info.message == (
        "all of node0 is booked for ben (booking 1) in 1h, for 1h; "
        "with a --time under 59m48s it would be gone in time"
    )
    assert info.expected_start.timestamp() == lab.now + 2 * HOUR
    lab.pass_time(2 * HOUR - 1)
    assert not lab.runs
    lab.pass_time(1)
    assert set(lab.runs) == {endless, but_for_grace, share, on_cpus}
    assert not lab.listed()


def test_a_booking_of_gpus_leaves_the_others_and_the_cpus():
    lab = Lab(4)
    id = lab.book("ben", (1, 2))
    three, two, on_cpus = lab.submit(gpus=3), lab.submit(gpus=2), lab.submit(cpus=8)
    assert lab.gpus_of(two) == {"node0": [0, 3]}  # none was kept idle for the three
    assert on_cpus in lab.runs
    assert "GPUs 1,2 of node0 are booked for ben" in lab.info(three).message
    lab.unbook(id)
    small = lab.submit(gpus=1)
    assert lab.info(small).reason == "priority"  # now that it can use the room, it is kept
    lab.end(two)
    assert three in lab.runs


def test_a_wait_for_other_jobs_names_the_booked_gpus_too():
    lab = Lab(3)
    lab.book("ben", (0, 1))
    lab.submit("ben", gpus=2), lab.submit(gpus=1)
    info = lab.info(lab.submit(gpus=1))
    assert (info.reason, info.blocked_by) == ("resources", ["2"])
    assert "GPUs 0,1 are booked for ben by booking 1" in info.message


def test_the_holder_goes_to_its_booked_gpus_first():
    lab = Lab(4, 4)
    lab.book("ben", (2, 3), node="node1")
    one = lab.submit("ben", gpus=1)
    assert lab.gpus_of(one)["node1"] in ([2], [3])
    lab.end(one)
    assert {2, 3} < set(lab.gpus_of(lab.submit("ben", gpus=3))["node1"])


def test_a_project_s_booking_is_for_its_jobs():
    lab = Lab(1)
    lab.configure({"vision": ProjectConfig(members=("ben",))})
    with pytest.raises(Refused, match="both a user and a project"):
        lab.book("vision")
    lab.book("project:vision")
    outsider, member = lab.submit("ann", gpus=1), lab.submit("ben", gpus=1)
    assert list(lab.runs) == [member]
    assert "booked for project vision" in lab.info(outsider).message


def test_no_reservation_keeps_the_holder_off_its_booking():
    lab = Lab(4)
    lab.book("ben", (0, 1))
    lab.submit(gpus=1, cpus=2)
    others = lab.submit(gpus=2, cpus=8)
    assert "it is next" in lab.info(others).message
    assert lab.submit("ben", gpus=1, cpus=2) in lab.runs
    lab.cancel(others)
    own = lab.submit("ben", gpus=4)
    assert "it is next" in lab.info(own).message
    assert lab.submit("ben", gpus=1) in lab.runs
    assert lab.submit("ben", gpus=1) not in lab.runs  # the third GPU is not booked


def test_the_holder_s_small_jobs_do_not_starve_its_large_one():
    lab = Lab(2)
    lab.book("ben")
    first, large, small = (lab.submit("ben", gpus=count) for count in (1, 2, 1))
    lab.end(first)
    assert large in lab.runs
    assert small not in lab.runs


def test_the_quota_holds_in_a_booking_but_is_not_kept_for_a_job_that_waits_elsewhere():
    lab = Lab(2, 3, quota=2)
    lab.submit(gpus=2, on=("node0",))
    lab.book("ben", node="node1")
    lab.submit("ben", gpus=2, on=("node0",))
    jobs = [lab.submit("ben", gpus=1) for _ in range(3)]
    assert [each in lab.runs for each in jobs] == [True, True, False]
    assert lab.info(jobs[2]).reason == "limit"


def test_no_room_is_kept_for_a_job_whose_turn_would_come_too_late():
    lab = Lab(4)
    lab.book("ben", (0,), start=HOUR, end=2 * HOUR)
    lab.submit(gpus=1, time_limit=3000)
    lab.submit(gpus=4, time_limit=1000)
    assert lab.submit(gpus=1) in lab.runs


def test_a_reservation_is_given_up_once_its_job_could_no_longer_be_gone():
    lab = Lab(4)
    lab.submit(gpus=1)
    lab.book("ben", (3,), start=HOUR, end=2 * HOUR)
    lab.submit(gpus=4, time_limit=1000)
    small = lab.submit(gpus=1)
    lab.pass_time(HOUR - 1020)
    assert small not in lab.runs
    lab.pass_time(10)
    assert small in lab.runs


def test_no_node_idles_for_a_job_on_several_whose_last_node_comes_too_late():
    lab = Lab(2, 2)
    lab.submit(gpus=2, on=("node1",), time_limit=3000)
    lab.book("ben", (0,), start=HOUR, end=2 * HOUR)
    wide = lab.submit(gpus=2, nodes=2, time_limit=1000)
    assert lab.gpus_of(lab.submit(gpus=1)) == {"node0": [1]}
    assert wide not in lab.runs


def test_running_jobs_stay_and_are_named_and_get_no_more_time():
    lab = Lab(3)
    endless, long = lab.submit(gpus=1), lab.submit(gpus=1, time_limit=3 * HOUR)
    short = lab.submit(gpus=1, time_limit=60)
    lab.book(None, start=HOUR, end=2 * HOUR)
    assert lab.listed()[0].in_the_way == {str(endless): "ann", str(long): "ann"}
    for number, limit in ((short, HOUR), (long, 4 * HOUR)):
        with pytest.raises(Refused, match="would not be gone in time"):
            lab.give_time(number, limit)
    for number, limit in ((short, HOUR - 20), (long, 2 * HOUR), (endless, 9 * HOUR)):
        lab.give_time(number, limit)
    lab.pass_time(1.5 * HOUR)
    assert not lab.runs[endless].stopping
    assert not lab.runs[long].stopping


@pytest.mark.parametrize("holder", ["ben", None])
def test_a_preemptible_job_is_gone_at_the_start(holder):
    lab = Lab(1)
    lab.book(holder, start=HOUR, end=2 * HOUR)
    job = lab.submit(gpus=1, preemptible=True)
    lab.pass_time(HOUR - GRACE - 3)
    assert not lab.runs[job].stopping
    lab.pass_time(1)
    assert lab.info(job).message == "stopping to make room for booking 1"
    lab.pass_time(GRACE + 2)
    assert not lab.runs
    assert lab.info(job).reason == "booking"
    outcome = lab.cluster.submissions[job].jobs[None].attempts[0].outcome
    assert (outcome.reason, outcome.message) == ("preempted", "made room for booking 1")

    lab.pass_time(600)
    assert (job in lab.runs) == bool(holder)  # idle room is lent, but not in maintenance
    if holder:
        own = lab.submit(holder, gpus=1)
        lab.pass_time(GRACE)
        assert list(lab.runs) == [own]


def test_a_start_that_is_delayed_on_the_node_does_not_get_round_it():
    lab = Lab(2)
    lab.book("ben", start=HOUR, end=2 * HOUR)
    lab.stalled = []
    stuck, late = (lab.submit(gpus=1, time_limit=HOUR - 100) for _ in range(2))
    launches = [each for each in lab.stalled if isinstance(each, Launch)]
    assert [each.start_within for each in launches] == [100 - GRACE - 2] * 2
    lab.pass_time(1000)
    lab._hear("node0", Started(launches[1].key, None))  # as an older agent would
    lab.pass_time(HOUR - 1000 - GRACE - 2)
    assert [each.key for each in lab.stalled if isinstance(each, Stop)] == [
        each.key for each in launches
    ]
    lab.stalled = None
    lab._hear("node0", HandedBack(launches[0].key, "it was stopped"))
    lab._obey("node0", launches[1]), lab._obey("node0", Stop(launches[1].key))
    lab.end(late)
    assert (lab.info(stuck).reason, lab.info(stuck).attempt) == ("booking", None)
    assert (lab.info(late).state, lab.info(late).reason) == ("failed", "timeout")


def test_a_job_on_several_nodes_that_is_ready_too_late_waits_again():
    lab = Lab(1, 1)
    lab.book("ben", start=HOUR, end=2 * HOUR)
    lab.stalled = []
    job = lab.submit(gpus=1, nodes=2, time_limit=HOUR - 100)
    lab.pass_time(200)
    for name in lab.boxes:
        lab._hear(name, Ready(lab.stalled[0].key))
    lab.settle()
    assert {type(each) for each in lab.stalled} == {Launch, Stop}
    assert job in lab.waiting


def test_a_duration_keeps_its_length_and_a_date_outlasts_a_wrong_clock():
    lab = Lab(2)
    lab.book("ben", (0,), start=HOUR, end=2 * HOUR)
    lab.book("ben", (1,), start=HOUR, end=2 * HOUR, fixed=True)
    before = lab.listed()
    lab.set_clock(1000 * HOUR)
    assert [each.starts_at.timestamp() for each in lab.listed()] == [lab.now + HOUR]
    lab.set_clock(-1000 * HOUR)
    assert lab.listed() == before
    lab.pass_time(3 * HOUR)
    assert not lab.ledger.bookings()
    assert lab.book("ben") == 3


def test_overlaps_and_mistakes_are_refused_and_leave_nothing():
    lab = Lab(4)
    lab.book("ben", (0, 1), start=HOUR, end=2 * HOUR)
    for error, words, holder, options in [
        (Refused, "overlaps", "ann", {"gpus": (1, 2), "end": HOUR + 1}),
        (Refused, "overlaps", None, {"start": HOUR + 5, "end": HOUR + 9}),
        (Refused, "no user or project named anne", "anne", {}),
        (Refused, "no project named ann", "project:ann", {}),
        (Refused, "no GPU 4; its GPUs are 0,1,2,3", "ann", {"gpus": (4,)}),
        (Refused, "no node named gpu9", "ann", {"node": "gpu9"}),
        (InvalidInput, "not after --from", "ann", {"start": 50, "end": 20}),
        (Refused, "only an administrator", "ann", {"by": Caller("ann")}),
    ]:
        with pytest.raises(error, match=words):
            lab.book(holder, **options)
    assert [lab.book(None), lab.book("ann", (2,), HOUR, 2 * HOUR)] == [2, 3]


def test_users_book_for_themselves_within_max_booking_and_their_quota():
    lab, ann = Lab(4, quota=2), Caller("ann")
    lab.configure(max_booking=Duration(2 * HOUR))
    first = lab.book("ann", (0,), by=ann)
    lab.book("ann", (1,), end=2 * HOUR, by=ann)
    for words, holder, options in [
        ("only for yourself", "ben", {"gpus": (2,)}),
        ("only for yourself", None, {"gpus": (2,)}),
        ("this would book 3", "ann", {"gpus": (2,)}),
        ("this makes 3h", "ann", {"gpus": (1,), "start": 2 * HOUR, "end": 3 * HOUR}),
    ]:
        with pytest.raises(Refused, match=words):
            lab.book(holder, by=ann, **options)
    with pytest.raises(Refused, match="only your own"):
        lab.unbook(first, Caller("ben"))
    lab.unbook(first, ann)
    lab.pass_time(HOUR)
    assert lab.book("ann", (1, 2), start=HOUR, end=2 * HOUR, by=ann) == 3


def test_a_user_books_far_ahead_only_where_that_keeps_out_no_job_without_a_limit():
    lab, ann, week = Lab(4), Caller("ann"), 7 * 24 * HOUR
    lab.configure(max_booking=Duration(2 * HOUR))
    lab.unbook(lab.book("ann", start=week, end=week + HOUR, by=ann))
    far = {"start": 52 * week, "end": 52 * week + HOUR, "by": ann}
    with pytest.raises(Refused, match="may book 7d ahead"):
        lab.book("ann", **far)
    lab.configure(default_time=Duration(HOUR))
    lab.book("ann", **far)
    assert lab.submit("ben", gpus=1) in lab.runs


def test_a_user_books_no_more_gpus_than_their_projects_may_hold():
    lab, ann, small = Lab(4), Caller("ann"), ProjectConfig(("ann",), max_gpus=1)
    lab.configure({"a": small, "b": small}, max_booking=Duration(HOUR))
    lab.book("ann", (0, 1), by=ann)
    with pytest.raises(Refused, match=r"a and b may hold 2 GPUs \(max_gpus\).* would book 3"):
        lab.book("ann", (2,), by=ann)
    lab.configure({"a": small, "b": ProjectConfig(("ann",))})
    assert lab.book("ann", (2, 3), by=ann) == 2


def test_the_doctor_names_a_booking_whose_project_has_been_removed():
    lab = Lab(4)
    lab.configure({"speech": ProjectConfig()})
    lab.book("speech")
    assert step(lab.cluster.pace, findings(lab.cluster)) == []
    lab.configure()
    (finding,) = step(lab.cluster.pace, findings(lab.cluster))
    assert finding.message == "booking 1 is for project speech, which config.toml lacks"


def _happen(lab, random):
    gpus, number = random.choice([None, (0,), (1, 2)]), random.choice([*lab.runs, None])
    start, node = random.choice([0, 100, 1000]), random.choice(list(lab.boxes))
    match random.choice(["submit"] * 4 + ["book", "book", "unbook", "end", "wait"]):
        case "submit":
            options = {"gpus": random.choice([0, 1, 1, 2, 3]), "cpus": random.choice([1, 2, 4])}
            options |= random.choice([{}, {}, {"nodes": 2}, {"preemptible": True}])
            limit = random.choice([None, 50, 500])
            lab.submit(random.choice(["ann", "ben"]), time_limit=limit, **options)
        case "book":
            with suppress(Refused):
                lab.book(random.choice(["ann", "ben", None]), gpus, start, start + 700, node)
        case "unbook" if lab.listed():
            lab.unbook(random.choice(lab.listed()).id)
        case "end" if number:
            lab.end(number)
        case "wait":
            lab.pass_time(random.choice([30, 300]))


@pytest.mark.parametrize("seed", range(8))
def test_in_any_order_of_events_no_pass_is_missed_and_all_jobs_run(seed):
    lab, random = Lab(3, 4), Random(seed)
    for _ in range(40):
        _happen(lab, random)
        before = {number: run.stopping for number, run in lab.runs.items()}
        lab.cluster.scheduler.reconsider()
        lab.settle()
        assert {number: run.stopping for number, run in lab.runs.items()} == before
        for info in map(lab.info, lab.waiting):
            assert info.reason in ("booking", "resources", "priority"), info.message
            assert info.reason != "booking" or "is booked" in info.message.replace("are", "is")
    lab.pass_time(2000)
    while lab.runs:
        lab.end(next(iter(lab.runs)))
    assert not lab.waiting


def _simulate(seeds, faults=()):
    return sum((simulate(seed, "booking", faults) for seed in seeds), Counter())


def test_bookings_hold_through_faults_and_none_deadlocks():
    happened = _simulate(range(3)) + _simulate([12, 13], ["broker crash"])
    happened += _simulate([18, 19], ["outsider"])
    cases = ["ran ahead of a booking", "ran in its own booking", "waited: booking"]
    assert all(happened[each] for each in (*cases, "attempt ended: preempted", "broker crash"))


def test_the_simulation_notices_a_scheduler_that_overlooks_bookings(monkeypatch):
    monkeypatch.setattr(booked, "barring", lambda *_: iter(()))
    with pytest.raises(AssertionError, match="in a booking"):
        _simulate(range(3), ["outsider"])
