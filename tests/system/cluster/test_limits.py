"""Past each stated limit comes a clear refusal, and nothing is queued."""

import sys
from contextlib import closing

import pytest
import zmq

from taskq_broker.core import blocking
from taskq_broker.core.requests import commands, retrying
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from taskq_broker.model.callers import Caller
from taskq_broker.model.instant import Instant
from taskq_broker.server.broker import Broker
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.host.config import Config
from taskq_protocol.messages.requests import Cancel, Ping, Retry
from taskq_protocol.messages.specs import ArraySpec, Dependency
from taskq_protocol.wire import codec
from taskq_protocol.wire.frames import Call
from tests.harness import eventually
from tests.harness.wire import Wire, plain, submission


def test_oversized_submissions_are_refused(lab):
    remote, _ = lab.log_in("carol")
    (lab.work / "huge.txt").write_text(f"echo {'x' * 100_000}\n" * 340)
    for command, options, words in [
        (None, {"file": "huge.txt"}, "the limit is 32M"),
        (["x" * limits.COMMAND_BYTES], {}, "longer than 2M"),
        (["true"], {"name": "x" * (limits.NAME_LENGTH + 1)}, "256"),
        (["true"], {"retries": limits.RETRIES + 1}, "1,?000"),
        (["true"], {"array": "0-999999999999"}, "200,000 tasks"),
    ]:
        with pytest.raises((Refused, InvalidInput), match=words):
            remote.submit(command, wait_for_node=True, **options)
    assert remote.jobs(all=True) == []


def test_broker_does_not_rely_on_the_clients_checks(cluster, sandbox):
    wire = Wire(sandbox, cluster.home / "broker.sock")
    swollen = submission("true", wait_for_node=True)
    swollen.environment = {"BIG": "x" * limits.ENVIRONMENT_BYTES}
    array = ArraySpec(list(range(limits.JOBS_A_REQUEST + 1)))
    for request, words in [
        (submission("x" * limits.COMMAND_BYTES, wait_for_node=True), "too long"),
        (plain(Ping()) | {"extra": [[]] * limits.CONTAINERS_A_MESSAGE}, "500,000 lists"),
        (swollen, "environment is too large"),
        (submission("true", wait_for_node=True, array=array), "200,000 tasks"),
    ]:
        with pytest.raises(Refused, match=words):
            wire.call(request)

    nested = codec.encode(plain(Call("deep", Ping())) | {"extra": None})
    # Since 3.12, Python can pass over a field that is ignored to a far greater depth.
    for depth in (1025, 450_000) if sys.version_info < (3, 12) else (450_000,):
        wire.send(nested[:-1] + b"\x91" * depth + nested[-1:])
        assert "nested" in wire.receive().refusal.message

    ends = sandbox.cleanups.enter_context(wire.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED))
    wire.send(bytes(limits.MESSAGE_BYTES + (1 << 20)))
    eventually(lambda: ends.poll(0))
    wire.socket.disable_monitor()
    assert cluster.client.jobs(all=True) == []


def test_too_many_dependencies_or_jobs_named(cluster):
    count = limits.DEPENDENCIES_A_JOB + 1
    array = cluster.submit("true", array=f"1-{count}", wait_for_node=True)
    tasks = f"{array.id}_1-{count}"
    with pytest.raises(Refused, match="at most 100,000 dependencies"):
        cluster.submit("true", after=tasks, wait_for_node=True)
    with pytest.raises(Refused, match="at most 200,000 jobs"):
        cluster.client.cancel([tasks, f"{array.id}_2-{count}"])
    assert cluster.client.ping().pending == count
    cluster.broker.kill()  # quicker than cancelling them


def test_unfinished_jobs_are_limited_for_each_user(tmp_path, monkeypatch):
    """With a smaller limit: a million jobs take too long to make."""
    monkeypatch.setattr(limits, "PENDING_JOBS_A_USER", 10)
    path, carol = tmp_path / "ledger.db", Caller("carol")
    with closing(Ledger(open_database(path), path)) as ledger:
        cluster = Broker(ledger, Config(), Instant(0, 0)).cluster

        def submit(caller, count):
            array = ArraySpec(list(range(count)))
            return on_submit(
                cluster, caller, submission("true", wait_for_node=True, array=array)
            ).id

        first = submit(carol, 10)
        with pytest.raises(Refused, match="at most 10 unfinished jobs"):
            submit(carol, 1)
        submit(Caller("dave"), 10)
        commands.on_cancel(cluster, carol, Cancel(ids=[first]))
        submit(carol, 10)
        with pytest.raises(Refused, match="at most 10 unfinished jobs"):
            retrying.on_retry(cluster, carol, Retry(ids=[first]))
        assert cluster.unfinished_by_user == {"carol": 10, "dave": 10}


def test_dependents_come_back_only_within_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PENDING_JOBS_A_USER", 10)
    path, carol = tmp_path / "ledger.db", Caller("carol")
    with closing(Ledger(open_database(path), path)) as ledger:
        cluster = Broker(ledger, Config(), Instant(0, 0)).cluster

        def submit(count, **options):
            array = ArraySpec(list(range(count)))
            request = submission("true", wait_for_node=True, array=array, **options)
            return on_submit(cluster, carol, request).id

        first = submit(1)
        second = submit(5, dependencies=[Dependency("afterok", first)])
        commands.on_cancel(cluster, carol, Cancel(ids=[first]))
        blocking.settle(cluster)
        submit(8)
        notes = retrying.on_retry(cluster, carol, Retry(ids=[first])).notes
        assert cluster.unfinished_by_user == {"carol": 9}
        assert notes == [
            f"job {second} stays cancelled: a user may have at most 10 unfinished jobs"
        ]
