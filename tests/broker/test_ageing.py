"""What is kept and what fades, over years of reboots and wrong clocks."""

import os
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.instant import Instant
from taskq_broker.scheduler.queue.fair_share import Usage
from taskq_broker.server.broker import Broker
from taskq_protocol.host.clock import SteadyClock, Uptime
from taskq_protocol.host.config import Config
from taskq_protocol.messages.requests import Cancel
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call
from tests.harness.accounts import ME
from tests.harness.clocks import DAY, YEAR
from tests.harness.wire import submission

START = 1_800_000_000.0


class Laptop:
    """Its broker runs for a moment at a time."""

    credential = os.geteuid()

    def __init__(self, ledger):
        self.ledger, self.time, self.error = ledger, START, 0.0
        self._booted_at = START

    @property
    def now(self):
        uptime = Uptime(str(self._booted_at), self.time - self._booted_at)
        return Instant(self.time + self.error, uptime.seconds, uptime)

    def stay_off(self, seconds):
        self._booted_at = self.time + seconds
        self.time = self._booted_at + 60

    def run(self, **requests):
        broker = Broker(self.ledger, Config(), self.now)
        broker.begin_round(self.now)
        for id, request in requests.items():
            broker.receive(self, codec.encode(Call(id, request)))
        broker.end_round()
        broker.stop()
        return broker

    def end_a_job(self):
        number, job = self.ledger.last_number() + 1, submission("true", wait_for_node=True)
        self.run(**{f"submit{number}": job, f"cancel{number}": Cancel(ids=[str(number)])})
        return number

    def send(self, data):
        return True


@pytest.fixture
def laptop(tmp_path):
    path = tmp_path / "ledger.db"
    with closing(Ledger(open_database(path), path)) as ledger:
        yield Laptop(ledger)


@pytest.mark.parametrize("error", [0, 2 * YEAR, -2 * YEAR])
def test_weekly_use_keeps_a_job_for_a_year_whatever_the_clock_said_at_its_end(laptop, error):
    laptop.run()
    laptop.stay_off(DAY)
    laptop.error = error
    number, ended = laptop.end_a_job(), laptop.time
    laptop.error = 0
    while laptop.ledger.tally(number) and laptop.time < ended + 2 * YEAR:
        laptop.stay_off(7 * DAY)
        laptop.run()
    assert YEAR <= laptop.time - ended < YEAR + 22 * DAY


def test_one_start_two_years_ahead_takes_nothing_even_from_the_eve_of_its_time(laptop):
    number = laptop.end_a_job()
    laptop.time += YEAR - DAY
    laptop.run()
    recent = laptop.end_a_job()
    for laptop.error in (2 * YEAR, 0, 0):
        laptop.stay_off(60)
        laptop.run()
        assert laptop.ledger.tally(number)
        assert laptop.ledger.receipt(f"submit{recent}", ME)
    laptop.time += DAY
    laptop.run()
    assert (laptop.ledger.tally(number), laptop.ledger.tally(recent).total) == (None, 1)


@pytest.mark.parametrize("error", [2 * YEAR, -2 * YEAR])
def test_fair_share_fades_by_the_time_that_has_passed(laptop, error):
    broker = laptop.run()
    shares = broker.cluster.scheduler.fair_share
    shares.usage, shares.unsaved = {"ann": Usage(1000, START)}, True
    broker.stop()
    for laptop.error, left in [(error, 500), (0, 250)]:
        laptop.time += DAY
        shares = laptop.run().cluster.scheduler.fair_share
        assert shares.score("ann", laptop.now.wall) == pytest.approx(left)


SPANS = st.sampled_from([5, 3600, DAY, 40 * DAY, YEAR])
ERRORS = st.sampled_from([0, 0, 100, -100, 20 * DAY, -20 * DAY, 2 * YEAR, -2 * YEAR])


@given(st.lists(st.tuples(SPANS, ERRORS), max_size=12), SPANS)
def test_within_a_boot_no_clock_makes_anything_old_early_or_late(steps, age):
    clock, time, made = SteadyClock(START, "boot"), 0.0, []
    for span, error in steps:
        time += span
        clock.observe(START + time + error, Uptime("boot", time))
        made.append((time, clock.now, clock.wall))
        for then, steady, file_time in made:
            assert (steady <= clock.ago(age)) == (time - then >= age)
            assert time - then >= age or clock.wall - file_time < clock.apparent_age(age)
