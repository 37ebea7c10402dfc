"""What the broker saves on a large queue and a large fleet must change nothing that it knows."""

import os
from contextlib import closing

import pytest
from msgspec.structs import replace

from taskq_broker.core.news import node_lifecycle
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_protocol.host.config import Config
from taskq_protocol.messages.attempts import Goodbye, Launch, Report, Sync
from taskq_protocol.messages.nodes import GpuProcess
from taskq_protocol.messages.requests import Ping
from taskq_protocol.messages.specs import Conditions
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call, Reply
from taskq_protocol.wire.sessions import Hello, NewsBatch, OrderBatch, Session, SessionOver, Welcome
from tests.harness.wire import submission
from tests.simulation.bench import Bench, Box

_frames = codec.Decoder(Welcome | OrderBatch | SessionOver | Reply)


class Agent:
    """In session with a broker of its own. It is that one's client too."""

    credential = os.geteuid()

    def __init__(self, ledger):
        self.box, self.heard, self._now = Box("node", ["A100"], cpus=8), [], 1000.0
        self.broker = Broker(ledger, Config(), Instant(self._now, self._now))
        self.say(Hello("node", "state", "nonce", answers_roll_calls=True))
        self._session = Session(self.heard.pop().session)
        self.tell(Sync("boot", self.report().report, []))
        self.broker.end_round()
        self.heard.clear()

    def report(self, **changes):
        usual = self.box.report()
        gpus = [replace(gpu, **changes) for gpu in usual.gpus]
        return Report(replace(usual, gpus=gpus, allow_root=True))

    def tell(self, *news):
        self._session.sent += 1
        return self.say(NewsBatch(self._session.token, self._session.sent, list(news)))

    def say(self, frame):
        """Says whether the round must end now."""
        self._now += 0.2
        self.broker.begin_round(Instant(self._now, self._now))
        self.broker.receive(self, codec.encode(frame))
        return not self.broker.has_only_heartbeats

    def send(self, data):
        self.heard.append(_frames.decode(data))
        return True


@pytest.fixture
def bench():
    bench = Bench()
    with closing(bench.ledger):
        yield bench


def report(bench, box, **changes):
    """Says whether the scheduler must look again."""
    usual, node = box.report(), bench.cluster.nodes[box.name]
    changed = replace(usual, gpus=[replace(gpu, **changes) for gpu in usual.gpus])
    node_lifecycle.on_report(bench.cluster, node, changed)
    assert node.report == changed
    return bench.cluster.scheduler.needs_pass


def test_jobs_share_what_they_have_in_common_and_keep_the_rest(bench):
    options = {"a": "1", "b": "2"}
    bench.submit(conditions=Conditions(nice=5), name="first", env=options)
    bench.submit(conditions=Conditions(nice=5), name="second", env=dict(reversed(options.items())))
    bench.submit("ben", conditions=Conditions(nice=6))
    first, second, third = submissions = list(bench.cluster.submissions.values())
    assert second.spec.conditions is first.spec.conditions
    assert [each.spec for each in submissions] == list(bench.specs.values())
    assert list(second.spec.env) == ["b", "a"]
    assert (second.user, third.user) == ("ann", "ben")


def test_readings_are_kept_but_take_no_pass_unless_the_gpu_is_shared(bench):
    box = bench.add_node(["A100"])
    readings = {"memory_used_mib": 900, "utilization": 50, "processes": [GpuProcess(pid=7)]}
    assert not report(bench, box, **readings)
    assert not bench.cluster.changes

    assert bench.submit(gpus=1, gpu_fraction=0.25) in bench.runs
    assert report(bench, box, **readings | {"memory_used_mib": 30000})


def test_an_outsider_among_the_readings_is_noticed_at_once(bench):
    box = bench.add_node(["A100"])
    assert report(bench, box, utilization=50, state="foreign")
    assert [event.state for _, event in bench.cluster.changes.events] == ["foreign"]


def test_heartbeats_can_wait_and_are_then_answered_together(bench):
    agent = Agent(bench.ledger)
    assert not agent.tell()
    assert not agent.tell(agent.report(utilization=70))
    assert agent.broker.cluster.nodes["node"].report.gpus[0].utilization == 70
    agent.broker.end_round()
    assert [each.heard for each in agent.heard] == [3]


@pytest.mark.parametrize(
    "event",
    [
        lambda agent: agent.tell(agent.report(state="foreign")),
        lambda agent: agent.tell(agent.report(state="settling")),
        lambda agent: agent.tell(Goodbye()),
        lambda agent: agent.say(Call("a", Ping())),
    ],
    ids=["outsider", "settling", "goodbye", "question"],
)
def test_nothing_else_waits_among_heartbeats(bench, event):
    agent = Agent(bench.ledger)
    assert event(agent)
    assert agent.tell()
    agent.broker.end_round()
    assert not agent.tell()


def test_the_answer_to_a_roll_call_does_not_wait(bench):
    agent = Agent(bench.ledger)
    agent.say(Call("a", submission("true")))
    agent.broker.end_round()
    assert agent.heard[-1].roll_call
    assert agent.tell()
    agent.broker.end_round()
    assert [type(order) for order in agent.heard[-1].orders] == [Launch]
