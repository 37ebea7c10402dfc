"""Bookings on real processes: free at their start, whatever the broker and the clocks do."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from taskq import InvalidInput, times
from tests.harness import until
from tests.harness.accounts import ME
from tests.system.cluster.refusals import refused

_SKIPPED = "2031-03-30 02:30"
_BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"


def _zone_that_changes_at(moment):
    """Its clocks go forward an hour then."""
    day = moment.timetuple().tm_yday - 1
    return f"WIN0SUM,{day}/{moment:%H:%M:%S},{(day + 180) % 365}"


def test_a_booking_is_free_at_its_start_across_a_restart_and_daylight_saving(lab, gate):
    node = lab.join_node("gpu1", gpus=2)
    carol, _ = lab.log_in("carol")
    borrower = lab.submit(gate.command, gpus=1, preemptible=True, grace="0.2s")
    until(borrower, state="running")

    now = datetime.now(UTC).replace(microsecond=0)
    start, end = now + timedelta(seconds=8), now + timedelta(hours=3)
    lab.shell.env["TZ"] = _zone_that_changes_at(now + timedelta(seconds=5))
    in_summer = [f"{each + timedelta(hours=1):%Y-%m-%d %H:%M:%S}" for each in (start, end)]
    made = lab.taskq(
        "book", "gpu1", "--for", "carol", "--from", in_summer[0], "--until", in_summer[1]
    )
    assert made.stdout == "1\n"
    assert "booked all of gpu1 for carol" in made.stderr
    endless = lab.submit("true", gpus=1)
    lab.broker.restart()

    [booking] = lab.client.bookings()
    assert booking.ends_at == end
    assert booking.starts_at >= start  # later only if this machine took that long to book
    until(borrower, state="pending", reason="booking")
    node.until_gpus("booked", "booked")
    assert borrower.info().attempts[0].reason == "preempted"
    assert lab.client.bookings()[0].in_the_way == {}
    assert "booked for carol (booking 1)" in until(endless, reason="booking").message
    assert "booking 1: the whole node for carol, until" in lab.taskq("nodes").stdout
    assert json.loads(lab.taskq("bookings", "--json").stdout)[0]["user"] == "carol"

    assert carol.unbook(booking) == "ended booking 1, of all of gpu1 for carol"
    assert endless.wait().state == "succeeded"
    assert "has already ended" in refused(lab.shell, "unbook", "1")
    acts = [(it.type, it.details["by"]) for it in lab.client.events() if "booked" in it.type]
    assert acts == [("booked", ME), ("unbooked", "carol")]


def test_a_restore_brings_bookings_back_and_gives_no_id_twice(cluster):
    cluster.add_node("gpu1")
    kept = cluster.client.book("gpu1", maintenance=True, from_="1d", until="2d")
    cluster.client.admin.backup("backup.db")
    later = cluster.client.book("gpu1", for_=ME, until="1h")
    cluster.broker.stop()
    cluster.taskq("restore", "backup.db")
    cluster.broker.start()
    assert cluster.client.bookings() == [kept]
    assert cluster.client.book("gpu1", for_=ME, until="1h").id > later.id


@pytest.fixture
def berlin(monkeypatch):
    monkeypatch.setenv("TZ", _BERLIN)
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("berlin")
@pytest.mark.parametrize(
    ("given", "words", "choices"),
    [
        (_SKIPPED, "does not exist", "'2031-03-30 01:30+01:00' or '2031-03-30 03:30+02:00'"),
        ("2031-10-26 02:30", "comes twice", "'2031-10-26 02:30+02:00' or '2031-10-26 02:30+01:00'"),
        (datetime(2031, 10, 26, 2), "comes twice", "'2031-10-26 02:00+02:00'"),
    ],
)
def test_a_local_time_that_is_skipped_or_repeated_is_refused(given, words, choices):
    with pytest.raises(InvalidInput, match=words) as caught:
        times.refuse_ambiguity("--from", given)
    assert choices in caught.value.hint
    for plain in (choices.split("'")[1], "2031-03-30 03:00", "2031-10-26", "2h"):
        times.refuse_ambiguity("--from", plain)
