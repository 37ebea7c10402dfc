"""What one round of the broker commits, when several calls arrive together."""

import os
from contextlib import closing
from dataclasses import fields

import pytest

from taskq_broker.core.changes import Changes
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
from taskq_protocol.messages.requests import Cancel, Retry
from taskq_protocol.values.ids import JobId
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from tests.harness.accounts import ME
from tests.harness.wire import submission


class Console:
    """An administrator's connection to a broker, whose rounds end only when asked."""

    credential = os.geteuid()

    def __init__(self, ledger):
        self.ledger, self.now = ledger, 1000.0
        self._broker = Broker(ledger, Config(), Instant(self.now, self.now))
        self._replies = {}

    def round(self, **requests):
        """Each keyword is the id of a call."""
        self._broker.begin_round(Instant(self.now, self.now))
        for id, request in requests.items():
            self._broker.receive(self, codec.encode(Call(id, request)))
        self._broker.end_round()
        return [self._replies.pop(id) for id in requests]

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
