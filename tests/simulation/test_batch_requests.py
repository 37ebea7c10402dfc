"""Requeueing and signalling a batch job on request."""

import pytest

from taskq_broker.core.requests.commands import on_release
from taskq_broker.core.requests.requeue_requests import on_requeue, on_stop_for_requeue
from taskq_broker.core.requests.signalling import on_signal
from taskq_broker.model.callers import Caller
from taskq_protocol import limits
from taskq_protocol.errors import Refused
from taskq_protocol.messages import events
from taskq_protocol.messages.attempts import SendSignal, Stop
from taskq_protocol.messages.batch import Batch
from taskq_protocol.messages.batch_requests import JobSignal, StopForRequeue
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.requests import Release, Requeue, SignalJobs
from tests.simulation.batch_bench import EXIT_3, STOPPED, SUCCESS, BatchBench

USR1 = JobSignal(signal=10, to="batch")


@pytest.fixture
def bench():
    return BatchBench()


def requeue(bench, id, **given):
    return bench.ask(on_requeue, Requeue(ids=[str(id)], **given))


def inside(bench, id):
    return Origin(str(id), bench.runs[id].key)


@pytest.mark.parametrize("outcome", [STOPPED, EXIT_3, SUCCESS])
def test_a_requeued_job_runs_again_and_no_one_hears_of_an_end(bench, outcome):
    job = bench.sbatch(retries=1, notify=("https://example.invalid/hook",))
    followers = [bench.sbatch(dependency=f"{kind}:{job}") for kind in ("afterany", "afternotok")]
    (first,) = bench.launches(job).values()
    requeue(bench, job)
    assert bench.runs[job].stopping
    bench.end_rank(job, 0, outcome)
    info = bench.show(job)
    assert (info.state, info.exit_code, info.signal) == ("pending", None, None)
    assert (info.attempts[0].state, info.attempts[0].reason) == ("cancelled", "requeued")
    assert "requeued by ann" in info.message
    assert [bench.show(each).reason for each in followers] == ["dependency"] * 2
    assert not any(isinstance(each, events.JobEnded) for each in bench.events())
    assert events.JobRequeueing((job, None), "ann") in bench.events()
    assert (job, "end") not in bench.cluster.milestones

    bench.pass_time(1)
    (second,) = bench.launches(job).values()
    assert (first.facts.restarts, second.facts.restarts, second.facts.number) == (0, 1, job)
    assert second.facts.secret != first.facts.secret
    bench.end_rank(job, 0, EXIT_3)
    assert "retry 1 of 1" in bench.show(job).message


def test_a_job_that_requeues_itself_is_stopped_once_the_asker_has_exited(bench):
    job, other = bench.sbatch(nodes=2), bench.sbatch()
    requeue(bench, job, origin=inside(bench, job))
    bench.restart()
    bench.ask(on_stop_for_requeue, StopForRequeue(inside(bench, other)))
    bench.ask(on_stop_for_requeue, StopForRequeue(inside(bench, job)), Caller("ben"))
    assert not bench.sent(Stop)
    bench.ask(on_stop_for_requeue, StopForRequeue(inside(bench, job)))
    assert [order.key for _, order in bench.sent(Stop)] == [bench.runs[job].key] * 2


def test_it_is_stopped_in_the_end_though_no_word_comes(bench):
    job = bench.sbatch()
    requeue(bench, job, origin=inside(bench, job))
    bench.restart()
    bench.pass_time(29)
    assert not bench.runs[job].stopping
    bench.pass_time(1)
    assert bench.runs[job].stopping


def test_late_word_does_not_stop_the_next_attempt(bench):
    job = bench.sbatch()
    requeue(bench, job, origin=(origin := inside(bench, job)))
    bench.end_rank(job, 0, EXIT_3)
    bench.pass_time(1)
    bench.ask(on_stop_for_requeue, StopForRequeue(origin))
    bench.pass_time(100)
    assert (bench.show(job).attempt, bench.runs[job].stopping) == (2, False)


def test_a_job_that_requeues_itself_at_once_waits_ever_longer(bench, monkeypatch):
    monkeypatch.setattr(limits, "REQUEUES", 11)
    job, pauses = bench.sbatch(), []
    for seconds in [0] * 9 + [60, 0]:
        bench.pass_time(seconds)
        requeue(bench, job)
        bench.end_rank(job, 0, STOPPED)
        bench.restart()
        due = bench.cluster.submissions[job].jobs[None].retry_at
        pauses.append(due - bench.now if due else 0)
        assert (job in bench.runs) == (not due)
        bench.pass_time(pauses[-1])
    assert pauses == [1, 2, 4, 8, 16, 32, 64, 120, 120, 0, 1]
    with pytest.raises(Refused, match="11 times"):
        requeue(bench, job)


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_job_that_is_requeued_held_waits_for_its_release(bench, has_ended):
    job = bench.sbatch()
    if has_ended:
        bench.end_rank(job, 0, SUCCESS)
    requeue(bench, job, hold=True)
    if not has_ended:
        bench.end_rank(job, 0, STOPPED)
    bench.pass_time(500)
    assert (bench.show(job).state, bench.show(job).reason) == ("pending", "held")
    bench.ask(on_release, Release(ids=[str(job)]))
    assert (bench.show(job).state, bench.show(job).attempt) == ("running", 2)


def test_the_followers_of_a_failed_job_wait_again_when_it_is_requeued(bench):
    job = bench.sbatch()
    follower = bench.sbatch(dependency=f"afterok:{job}")
    bench.end_rank(job, 0, EXIT_3)
    with pytest.raises(Refused, match="which failed"):
        requeue(bench, follower)
    requeue(bench, job)
    bench.end_rank(job, 0, SUCCESS)
    assert bench.show(follower).state == "running"


def test_a_cancel_wins_over_a_requeue(bench):
    early, late = bench.sbatch(), bench.sbatch()
    bench.cancel(early)
    with pytest.raises(Refused, match="being stopped"):
        requeue(bench, early)  # as from its handler of SIGTERM
    requeue(bench, late, origin=inside(bench, late))
    bench.cancel(late)
    for job in (early, late):
        assert bench.runs[job].stopping
        bench.end_rank(job, 0, STOPPED)
        assert (bench.show(job).state, bench.show(job).reason) == ("cancelled", "user")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"batch": None}, "is not a batch job"),
        ({"batch": Batch(requeueable=False)}, "may not be requeued"),
        ({"hold": True}, "is pending"),
        ({"user": "ben"}, "belongs to ben"),
    ],
)
def test_some_jobs_cannot_be_requeued(bench, options, why):
    with pytest.raises(Refused, match=why):
        requeue(bench, bench.sbatch(**options))
    assert not bench.sent(Stop)


def test_a_signal_reaches_the_first_node_though_it_is_away_and_the_broker_restarts(bench):
    job = bench.sbatch(nodes=2)
    bench.disconnect(first := next(iter(bench.launches(job))))
    for _ in range(2):
        bench.ask(on_signal, SignalJobs(ids=[str(job)], signal=USR1))
    assert not bench.sent(SendSignal)
    bench.restart()
    (node, one), (_, two) = bench.sent(SendSignal)
    assert (node, one.signal, one.key) == (first, USR1, bench.runs[job].key)
    assert one.serial < two.serial
    assert bench.events().count(events.JobSignalled((job, None), "ann", 10)) == 2
    assert (bench.show(job).state, bench.show(job).stopping) == ("running", False)


@pytest.mark.parametrize(
    ("options", "why"),
    [({"batch": None}, "not a batch"), ({"hold": True}, "pending"), ({"user": "ben"}, "belongs")],
)
def test_some_jobs_take_no_signal(bench, options, why):
    job = bench.sbatch(**options)
    with pytest.raises(Refused, match=why):
        bench.ask(on_signal, SignalJobs(ids=[str(job)], signal=USR1))
    assert not bench.sent(SendSignal)
