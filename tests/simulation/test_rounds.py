"""What one round of the broker commits, when several calls arrive together."""

import os
import sqlite3
from contextlib import closing
from copy import copy
from dataclasses import fields
from itertools import count
from unittest.mock import Mock

import pytest

from taskq_broker.core.changes import Changes
from taskq_broker.core.steps import Pace
from taskq_broker.ledger.backing_up import write_backup
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.restoring import restore_backup
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_protocol.host.config import Config
from taskq_protocol.messages.administration import Prune
from taskq_protocol.messages.events import (
    InvitationsRevoked,
    JobsPruned,
    JobSubmitted,
    LedgerRestored,
)
from taskq_protocol.messages.requests import Cancel, ReadEvents, Recall, Retry, Watch
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from tests.harness.accounts import ME
from tests.harness.wire import submission


class Console:
    """An administrator's connection to a broker, whose rounds end only when asked."""

    credential = os.geteuid()

    def __init__(self, ledger, pace=None):
        self.ledger, self.now = ledger, 1000.0
        self._broker = Broker(ledger, Config(), Instant(self.now, self.now), pace=pace)
        self._replies = {}

    def round(self, **requests):
        """Each keyword is the id of a call."""
        self.begin(**requests)
        return [self._replies.pop(id) for id in requests]

    def reply_to(self, id):
        for _ in range(1000):
            if id not in self._replies:
                self.begin()
        return self._replies.pop(id)

    def begin(self, **requests):
        self._broker.begin_round(Instant(self.now, self.now))
        for id, request in requests.items():
            self._broker.receive(self, codec.encode(Call(id, request)))
        self._broker.end_round()

    def send(self, data):
        reply = codec.Decoder(Reply).decode(data)
        self._replies[reply.id] = reply.refusal.message if reply.refusal else reply.result
        return True


@pytest.fixture
def console(tmp_path):
    """Job 1 has ended."""
    path = tmp_path / "ledger.db"
    with closing(Ledger(open_database(path), path)) as ledger:
        console = Console(ledger)
        console.round(submit=submission("true", wait_for_node=True), cancel=Cancel(ids=["1"]))
        yield console


@pytest.mark.parametrize("field", [each.name for each in fields(Changes)])
def test_a_change_of_any_kind_is_worth_a_commit(field):
    assert not Changes()
    assert Changes(**{field: [1]})


def test_a_job_that_is_retried_just_before_a_prune_stays(console):
    _, pruned = console.round(retry=Retry(ids=["1"]), prune=Prune(0))
    assert pruned["jobs"] == 0
    assert console.ledger.tally(1).pending == 1


def test_a_job_that_was_just_pruned_cannot_be_retried(console):
    pruned, retried = console.round(prune=Prune(0), retry=Retry(ids=["1"]))
    assert (pruned["jobs"], retried) == (1, "there is no job 1")


def test_a_prune_that_is_repeated_gets_its_first_answer(console):
    assert console.round(prune=Prune(0)) == console.round(prune=Prune(0))
    assert console.ledger.tally(1) is None


def test_a_jobs_events_go_with_it_and_the_rest_by_age(console):
    console.round(held=submission("true", wait_for_node=True, hold=True), prune=Prune(0))
    submitted, pruned = console.ledger.events(after=0, most=10)
    assert (submitted.at, submitted.event) == (console.now, JobSubmitted(JobId(2), ME, held=True))
    assert pruned.event == JobsPruned(1, ME)

    console.now += Config().broker.keep_jobs + 1
    console.round()
    assert console.ledger.events(after=0, most=10) == [submitted]
    console.round(cancel=Cancel(ids=["2"]))
    (ended,) = console.ledger.events(after=pruned.cursor, most=10)
    assert ended.event.state == "cancelled"


@pytest.mark.parametrize("survives", [True, False], ids=["ledger replaced", "ledger lost"])
def test_a_cursor_from_before_a_restore_misses_nothing_after_it(console, tmp_path, survives):
    path = console.ledger.path if survives else tmp_path / "elsewhere.db"
    write_backup(console.ledger.path, tmp_path / "backup")
    console.round(retry=Retry(ids=["1"]), cancel_again=Cancel(ids=["1"]))
    cursor = console.ledger.events(after=0, most=10)[-1].cursor
    console.ledger.close()

    with open(tmp_path / "backup", "rb") as backup:
        restore_backup(backup, path)
    with closing(Ledger(open_database(path), path)) as ledger:
        Console(ledger)
        news = [stored.event for stored in ledger.events(after=cursor, most=10)]
    assert news == [InvitationsRevoked(0), LedgerRestored(0)]


def slow(ledger):
    """All long work takes many rounds."""
    return Console(ledger, Pace(count().__next__))


def submit_many(console, many):
    console.round(**{f"s{n}": submission("true", wait_for_node=True) for n in range(many)})


@pytest.mark.parametrize(
    "request_", [Cancel(ids=["1-501"]), Cancel(states=["pending"])], ids=["range", "all"]
)
def test_a_cancel_that_a_restart_cut_short_counts_all_that_it_cancelled(console, request_):
    submit_many(console, 500)
    first = slow(console.ledger)
    first.now += 10
    first.begin(long=request_)
    while not console.ledger.tally(501).cancelled:
        first.begin()
    assert console.ledger.tally(2).pending

    second = slow(console.ledger)
    second.now += 20
    second.begin(long=request_)
    changed = second.reply_to("long")
    assert (changed["count"], sorted(map(int, changed["ids"]))) == (500, [*range(2, 502)])


def test_a_long_answer_goes_to_the_connection_on_which_it_was_last_asked_for(console):
    submit_many(console, 300)
    first, request = slow(console.ledger), Recall(ids=["2-301"])
    first.begin(recall=request)
    second = copy(first)
    second._replies = {}
    second.begin(recall=request)
    assert len(second.reply_to("recall")["jobs"]) == 300


def test_a_record_that_cannot_be_read_fails_only_the_watch_that_meets_it(console):
    console.ledger.db.execute("UPDATE jobs SET record = x'c1'")
    (refusal,) = console.round(watch=Watch(ids=["1"], token="t", seconds=10))
    assert isinstance(refusal, str)
    assert console.round(next=submission("true", wait_for_node=True))[0]["id"] == "2"


def test_a_ledger_that_cannot_be_read_only_wakes_those_who_follow_events(console, monkeypatch):
    console.begin(follow=ReadEvents(seconds=10))
    monkeypatch.setattr(console.ledger, "last_id", Mock(side_effect=sqlite3.OperationalError))
    console._broker._answers.answer_all()
    assert not console.reply_to("follow").get("events")
