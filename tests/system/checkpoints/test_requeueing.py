"""`--signal` warns of the time limit, and `--requeue` goes on after it."""

import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from taskq import TaskqError
from taskq.submit.options import read_fields
from taskq_agent.local.outcomes import outcome_of
from taskq_agent.local.records import End
from taskq_broker.core.requeueing import requeue
from taskq_broker.model.jobs import Attempt, Job
from taskq_protocol import limits
from tests.harness import eventually, processes, until
from tests.harness.shared import cluster, node
from tests.system.checkpoints.files import lines, path_of, until_up
from tests.system.checkpoints.shared import sandbox

__all__ = ["cluster", "node", "sandbox"]

TRAIN = "./trainer USR1"
SLICED = {"time": "2h", "signal": "USR1@1h", "requeue": True, "cpus": 0}
ONCE = '[ "$TASKQ_ATTEMPT" = 1 ] || exit 0; '
WAYS = [
    f"exec {TRAIN}",
    f"{TRAIN} | tee",
    f"trap 'echo tidied' EXIT; sh -c '{TRAIN} || exit 3'",
    f"{TRAIN} & pid=$!; trap 'kill -USR1 $pid; touch trapped' USR1; wait; exit 1",
    f"timeout 1h ./launcher {TRAIN}",
    "echo USR1 | xargs -P2 ./trainer",
]


def bring_on_the_warning(cluster, jobs):
    cluster.client.update(jobs, time="1h")


def test_warned_job_saves_and_goes_on_with_its_retries_unused(cluster, node):
    jobs = [cluster.submit(ONCE + way, **SLICED) for way in WAYS]
    following = cluster.submit("true", after=jobs)
    done = cluster.submit(TRAIN, env={"CODE": "0"}, **SLICED)
    early = cluster.submit("exit 1", **SLICED)
    for job in (*jobs, done):
        until_up(job)
    bring_on_the_warning(cluster, [*jobs, done])
    assert following.wait(30).state == "succeeded"
    for job, way in zip(jobs, WAYS, strict=True):
        first, _ = job.info().attempts
        assert lines(job, "saved") == ["SIGUSR1"], way
        assert first.reason == "exit", way
        assert first.message.endswith("after the warning of its time limit; requeued")
    assert (cluster.work / "trapped").exists()
    assert (done.wait(30).state, done.info().attempt) == ("succeeded", 1)
    assert (early.wait(30).state, early.info().attempt) == ("failed", 1)
    assert "SIGUSR1, 1h before" in cluster.taskq("show", done.id).stdout


def test_warning_waits_for_a_handler_and_outlives_the_keeper(cluster, node):
    text = f"trap 'echo tidied' EXIT; {TRAIN}"
    slow = cluster.submit(text, time="1h", signal="USR1@3599.99s", hold=True, cpus=0)
    # It would pass the warning on, to a program that has no handler yet.
    forwarding = "$SIG{USR1} = sub { kill 10, $p }; $p = fork or exec @ARGV; 1 while wait > 0"
    wrapped = cluster.submit(
        ["perl", "-e", forwarding, *TRAIN.split()], time="2h", signal="USR1@1h", hold=True, cpus=0
    )
    for job in (slow, wrapped):
        path_of(job, "slow").touch()
    cluster.client.release([slow, wrapped])
    eventually(lambda: lines(wrapped, "loading"))
    bring_on_the_warning(cluster, wrapped)
    orphan = cluster.submit(ONCE + TRAIN, on=node.name, **SLICED)
    trainer = psutil.Process(until_up(orphan))
    keeper = next(it for it in trainer.parents() if "keeper" in it.name())
    until(orphan, state="running")
    trainer.suspend()  # as a keeper holds a launcher, after a warning whose limit was put off
    processes.end(keeper)
    eventually(lambda: "was killed" in node.agent.log)
    bring_on_the_warning(cluster, orphan)
    assert (orphan.wait(30).state, lines(orphan, "saved")) == ("succeeded", ["SIGUSR1"])

    for job in (slow, wrapped):
        assert job.info().state == "running"
        path_of(job, "slow").unlink()
    assert (slow.wait(30).exit_code, slow.info().attempt) == (1, 1)
    wrapped.wait(30)
    assert lines(slow, "saved") == lines(wrapped, "saved") == ["SIGUSR1"]


def test_later_limit_brings_another_warning(cluster, node, gate):
    job = cluster.submit(f"trap 'echo warned' USR1; {gate.command}", on=node.name, **SLICED)
    gate.reached()
    bring_on_the_warning(cluster, job)
    eventually(lambda: job.logs() == "warned\n")
    cluster.client.update(job, time="2h")
    cluster.submit("true", on=node.name, cpus=0).wait(30)  # by when the keeper has taken that order
    bring_on_the_warning(cluster, job)
    eventually(lambda: job.logs() == "warned\nwarned\n")
    gate.open()


def test_rank_that_has_saved_does_not_stop_the_others(cluster, node):
    cluster.add_node()
    job = cluster.submit(f"{ONCE}LOCAL_RANK=$NODE_RANK {TRAIN}", nodes=2, **SLICED)
    path_of(job, "busy").touch()
    eventually(lambda: lines(job, "up") and lines(job, "up", 1))
    bring_on_the_warning(cluster, job)
    eventually(lambda: job.info().attempts[0].placements[1].exit_code == 1)
    cluster.submit("true", nodes=2, cpus=0).wait(30)  # a Stop would have gone ahead of this
    path_of(job, "busy").unlink()
    assert (job.wait(30).state, job.info().attempt) == ("succeeded", 2)
    assert lines(job, "saved") == ["SIGUSR1"]


def test_only_a_job_that_makes_no_use_of_it_soon_runs_out_of_requeues(cluster, node):
    most = limits.FRUITLESS_ATTEMPTS
    idle = cluster.submit(
        ["sleep", "1000"], time="0.05s", requeue=True, retries=1, retry_delay="0s"
    )
    text = f'[ "$TASKQ_ATTEMPT" -le {most + 1} ] || exit 0; trap "exit 0" TERM; sleep 1000'
    heeding = cluster.submit(text, time="0.2s", requeue=True, cpus=0)
    ended = idle.wait(30)
    assert (ended.reason, ended.attempt) == ("timeout", most + 1)
    assert f"not requeued, since {most} attempts in a row" in ended.message
    assert heeding.wait(30).state == "succeeded"
    assert heeding.info().attempt > most + 1
    cluster.client.retry(idle)
    assert idle.wait(30).attempt == 2 * (most + 1)


@pytest.mark.parametrize(
    ("end", "attempts"),
    [
        ({"stored": 4096}, limits.FRUITLESS_ATTEMPTS),
        ({"stored": 5 << 20}, limits.REQUEUES + 1),
        ({"stored": 0, "warned": True}, limits.REQUEUES + 1),
        ({"stored": 0, "heeded": True}, limits.REQUEUES + 1),
    ],
)
def test_any_sign_of_saving_earns_a_month_of_slices_and_more(end, attempts):
    claim = SimpleNamespace(time_limit=4 * 3600, shutdown=False)
    outcome = outcome_of(claim, End(0.0, status=-15, cause="timeout", **end))
    job = Job(priority=1)
    attempt = Attempt(key="a", placements=[], dispatched_at=1.0, started_at=1.0)
    granted = [requeue(job, attempt, outcome)[0] for _ in range(attempts)]
    assert granted == [True] * (attempts - 1) + [False]


def test_options_that_could_never_act_are_refused(cluster, node):
    for options, words in [
        ({"signal": "USR1"}, "--signal acts at a time limit"),
        ({"requeue": True, "on": node.name}, "--requeue acts at a time limit"),
        ({"signal": "USR1@5m", "time": "5m"}, "which is only 5m"),
        ({"signal": "KILL@5m"}, "takes one of USR1"),
        ({"signal": "B:USR1@300"}, "takes no 'B:'"),
        ({"signal": "USR1@0"}, "must come before"),
        ({"signal": "USR1@soon"}, "not a duration"),
    ]:
        with pytest.raises(TaskqError, match=words):
            cluster.submit([sys.executable, "-V"], **options)
    for typed in ("usr1@1m", "SIGUSR1@60", "10", signal.SIGUSR1):
        assert read_fields({"signal": typed})["signal"] == "USR1@60"
