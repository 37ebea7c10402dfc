"""Every administrative act is an event, with who did it."""

from contextlib import closing
from typing import get_args

import pytest

from taskq_broker.core.steps import step
from taskq_broker.model.callers import Caller
from taskq_broker.server.calls import OpenCall
from taskq_broker.server.handling import RequestHandler
from taskq_broker.server.questions import AgentQuestion
from taskq_broker.server.views.events import event_view
from taskq_protocol.errors import Refused
from taskq_protocol.host.config import BrokerConfig, Config
from taskq_protocol.messages import administration as admin
from taskq_protocol.messages import events, features, requests
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.batch_requests import JobSignal, StopForRequeue
from taskq_protocol.messages.bookings import Book, Unbook
from taskq_protocol.messages.nodes import NodeReport
from taskq_protocol.messages.questions import RelayOpened
from taskq_protocol.messages.relays import Abilities, AddRelay, RelayProfile, RelaySpec, RemoveRelay
from taskq_protocol.messages.specs import ArraySpec, Begin, Dependency, JobSpec
from taskq_protocol.values.ids import JobId
from tests.simulation.bench import Bench

ADMIN, ANN, BOB = Caller("eve", admin=True), Caller("ann"), Caller("bob")
SUDOER = Caller("root", admin=True, sudoer="sue")
RUNNING, WAITING, FAILED = ["1"], ["2"], ["3"]
SETTINGS = Config(BrokerConfig(max_time=3600.0))
LONG = requests.Submit(
    spec=JobSpec(command=("work",), cwd="/", name="job", time_limit=7200),
    environment={},
    force=True,
)
OPENED = RelayOpened(
    RelayProfile(id="1", kind="slurm", max_jobs=9, crosses=False, abilities=Abilities()),
    NodeReport(cpus=0, memory=0),
)
ANSWERS = {RelayOpened: OPENED, bool: True, admin.Reconfigured: admin.Reconfigured()}

# Each is refused to an ordinary user.
ACTS = [
    LONG,
    requests.SubmitMany(environments=[{}], entries=[requests.BatchEntry(LONG, 0)]),
    requests.Cancel(ids=WAITING, force=True),
    requests.Cancel(user="ann", states=["pending"], force=True),
    requests.Hold(ids=WAITING, force=True),
    requests.Release(ids=WAITING, force=True),
    requests.SetPriority(ids=WAITING, priority=1, force=True),
    requests.Update(ids=RUNNING, time_limit=60, force=True),
    requests.Retry(ids=FAILED, force=True),
    requests.Requeue(ids=RUNNING, force=True),
    requests.SignalJobs(ids=RUNNING, signal=JobSignal(signal=10), force=True),
    admin.Invite(seconds=60),
    admin.Revoke(),
    admin.Revoke("node1"),
    admin.Drain(node="node0", drained=True),
    admin.Drain(node="node0", drained=False),
    Book(node="node0", maintenance=True, end=Begin(0, 60)),
    Unbook(1),
    admin.Prune(0, everyone=True),
    admin.Reload(),
    admin.ReloadNode("node0"),
    admin.Backup("ab"),
    AddRelay(RelaySpec(name="hpc", kind="slurm", shared=True), "node0"),
    RemoveRelay("old", shared=True),
]
# These change only what is the caller's own, or nothing.
NO_ACTS = {StopForRequeue, admin.Join, admin.JoinAsHead, admin.ListMembers}


class Office(Bench):
    """Of ann's jobs, one runs, one waits and one has failed. It is its own callers' socket."""

    def __init__(self):
        super().__init__()
        self.handler = RequestHandler(self.ledger, "tcp://head:1", SETTINGS, lambda: SETTINGS)
        self.handler.backups._make = lambda: None  # there is no file to copy
        self.add_node(["T4"]), self.add_node([])
        self.submit(gpus=1, batch=Batch()), self.submit(gpus=1), self.end(self.submit(), 1)
        self.cluster.nodes["node0"].report.features += (features.RELOAD,)
        self.cluster.nodes["node0"].report.allow_root = True
        self.cluster.nodes["node1"].boot = None
        self.ask(ADMIN, admin.Reload())
        self.ask(ADMIN, AddRelay(RelaySpec(name="old", kind="slurm", shared=True), "node0"))
        self.ask(ADMIN, Book(node="node1", holder="ann", start=Begin(0, 90), end=Begin(0, 99)))
        self.wait(1)

    def ask(self, caller, request):
        """Returns the events that it made."""
        cluster, cursor = self.cluster, self.ledger.last_id("events")
        if isinstance(request, requests.Query):
            call = OpenCall("1", caller, self)
            step(cluster.pace, self.handler.answer(cluster, None, call, request))
        elif isinstance(result := self.handler.obey(cluster, caller, request), AgentQuestion):
            result.conclude(cluster, ANSWERS[result.answer_type])
        self.ledger.commit(cluster.changes)
        cluster.committed()
        return self.ledger.events(after=cursor, most=100)

    def administered(self, caller, request):
        made = (stored.event for stored in self.ask(caller, request))
        return [str(each.job) for each in made if isinstance(each, events.JobAdministered)]

    def send(self, data):
        return True


@pytest.fixture
def office():
    office = Office()
    with closing(office.ledger):
        yield office


def test_no_request_is_left_out():
    kinds = {*get_args(requests.Command), *get_args(admin.AdminQuery)}
    assert kinds - NO_ACTS == set(map(type, ACTS))


@pytest.mark.parametrize("act", ACTS, ids=lambda act: type(act).__name__)
@pytest.mark.parametrize(("caller", "name"), [(ADMIN, "eve"), (SUDOER, "sue (sudo)")])
def test_an_act_takes_an_administrator_and_names_them(office, act, caller, name):
    with pytest.raises(Refused):
        office.ask(BOB, act)
    assert not office.cluster.changes
    views = [event_view(office.cluster, ADMIN, each, "ann") for each in office.ask(caller, act)]
    assert {view.details.get("by") for view in views} - {None} == {name}


def test_users_see_who_acted_on_a_job_but_not_the_settings(office):
    *_, held = office.ask(ADMIN, requests.Hold(ids=WAITING, force=True))
    assert event_view(office.cluster, BOB, held, "ann").details == {"by": "eve", "act": "hold"}
    (reloaded,) = office.ask(ADMIN, admin.Reload())
    assert event_view(office.cluster, BOB, reloaded, None) is None


def test_an_array_has_one_event_and_a_named_task_its_own(office):
    array = office.submit(gpus=1, array=ArraySpec([1, 2, 3]))
    hold = requests.Hold(ids=[f"{array}_2", *RUNNING], force=True)
    assert office.administered(ADMIN, hold) == [f"{array}_2"]
    assert office.administered(ADMIN, requests.Cancel(ids=[str(array)], force=True)) == [str(array)]


def test_what_any_user_could_do_is_no_administrative_act(office):
    own = [str(office.submit("eve", gpus=1))]
    assert office.administered(ADMIN, requests.SetPriority(ids=own, priority=1)) == []
    assert office.administered(ADMIN, requests.SetPriority(ids=own, priority=1, force=True)) == own
    assert office.administered(ADMIN, requests.Cancel(ids=own, force=True)) == []
    assert office.administered(ANN, requests.Update(ids=WAITING, time_limit=9, force=True)) == []


def test_others_jobs_that_a_retry_reaches_downstream_are_named(office):
    office.end(own := office.submit("eve"))
    office.end(follower := office.submit("bob", dependencies=[Dependency("afterok", str(own))]))
    retry = requests.Retry(ids=[str(own)], downstream=True, force=True)
    assert office.administered(ADMIN, retry) == [str(JobId(own)), str(JobId(follower))]
