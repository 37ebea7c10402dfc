"""A prolog comes before each attempt, and one epilog after each prolog, whatever happens."""

import logging
import os

import psutil
import pytest

from taskq_agent.local.hooks.setbacks import Setbacks
from taskq_agent.state import load_identity
from taskq_protocol.messages.attempts import Ended, HandedBack, Relayed, Started
from tests.agent.bench import Bench
from tests.harness import eventually, processes


class Site(Bench):
    """Its hooks each add a line to a diary before they do anything else."""

    def __init__(self, sandbox):
        super().__init__(sandbox)
        self._diary = sandbox.root / "diary"
        self._diary.touch()
        self.job = f"echo job >>{self._diary}"

    @property
    def diary(self):
        return self._diary.read_text().splitlines()

    @property
    def problem(self):
        return self.executor.report().problem

    def hook(self, prolog="", epilog="", **settings):
        ending = "$TASKQ_OUTCOME $TASKQ_EXIT_CODE"
        self.reload(
            prolog=None if prolog is None else f"echo prolog >>{self._diary}; {prolog}",
            epilog=f"echo epilog {ending} >>{self._diary}; {epilog}",
            **settings,
        )

    def restart(self):
        self.crash()
        self.start()

    def has_no_receipts(self):
        return not any((self.home.agent_state / "hooks").iterdir())


@pytest.fixture
def site(sandbox):
    return Site(sandbox)


def test_hooks_surround_a_job_and_get_nothing_of_its_own(site, sandbox, caplog):
    caplog.set_level(logging.INFO)
    site.hook(f"env >{sandbox.root}/env; pwd; sleep 1.2", "echo swept >&2")
    environment = {"PATH": os.defpath, "BASH_ENV": "/theirs", "TASKQ_USER": "someone"}
    key = site.launch(f"{site.job}; exit 3", environment=environment, project="nlp", time_limit=1.0)
    assert site.told(Relayed, key).message == "running the prolog on node1"
    assert site.result(key).outcome.exit_code == 3
    assert site.diary == ["prolog", "job", "epilog exit 3"]
    told = dict(it.partition("=")[::2] for it in (sandbox.root / "env").read_text().splitlines())
    assert (told["TASKQ_JOB_ID"], told["TASKQ_ATTEMPT"], told["TASKQ_PROJECT"]) == ("1", "1", "nlp")
    assert (told["TASKQ_UID"], told["TASKQ_NODE"]) == (str(os.geteuid()), "node1")
    assert told["TASKQ_USER"] != "someone"
    assert "BASH_ENV" not in told
    assert {"prolog of job 1: /", "epilog of job 1: swept"} <= set(caplog.messages)
    site.executor.forget(key)
    site.until(site.has_no_receipts)


@pytest.mark.parametrize(
    ("prolog", "timeout", "why"),
    [
        (
            r"seq 5; printf '\033[31mno\a disk'; exit 2",
            "1h",
            "exited with code 2: 4 / 5 / no  disk",
        ),
        ("sleep 1000", "0.3s", "timed out after 0.3s"),
    ],
)
def test_failing_prolog_hands_the_job_back_and_sets_the_node_aside(site, prolog, timeout, why):
    site.hook(prolog, prolog_timeout=timeout)
    result = site.result(first := site.launch(site.job))
    assert result == HandedBack(first, f"the prolog of job 1 {why}")
    assert site.problem == f"{result.why}; set aside for 30s"
    assert site.result(second := site.launch(site.job)) == HandedBack(second, site.problem)
    site.hook()
    assert (site.problem, site.executor.report().bars) == (None, ())
    assert not processes.descendants("sleep")


def test_failing_epilog_leaves_the_result_alone(site, gate):
    site.hook(epilog=gate.command)
    key = site.launch("true")
    site.told(Started, key)
    site.until(lambda: gate.arrivals)
    [held] = site.executor.held()
    assert (held.allocation.cpus, type(held.progress)) == (1, Started)
    assert held.relayed.message == "running the epilog on node1"
    site.executor.stop(key, None)
    gate.open(1)
    assert site.result(key).outcome.reason is None
    assert site.problem == "the epilog of job 1 exited with code 1; set aside for 30s"
    site.executor.try_again()
    assert site.problem is None


def test_daemon_that_a_prolog_leaves_may_go_on_printing(site, gate):
    site.hook(f"( ({gate.command}); seq 100000 && {site.job}) & echo started")
    assert site.result(site.launch("true")).outcome.reason is None
    gate.open()
    site.until(lambda: site.diary == ["prolog", "epilog succeeded 0", "job"])


def test_stop_ends_a_prolog_and_its_epilog_follows(site, gate):
    site.hook(gate.command)
    key = site.launch(site.job)
    site.until(lambda: gate.arrivals)
    shell = gate.reached()
    site.executor.stop(key, None)
    assert site.result(key) == HandedBack(key, "it was stopped")
    assert (site.diary, site.problem) == (["prolog", "epilog unstarted"], None)
    assert not processes.alive(shell)


@pytest.mark.parametrize("mishap", ["stop", "keeper dies", "agent is down", "spool is wiped"])
def test_epilog_follows_however_the_job_ends(site, gate, mishap):
    site.hook()
    site.told(Started, key := site.launch(gate.command))
    job = gate.reached()
    keeper = job.parent()
    if mishap == "stop":
        site.executor.stop(key, 0.0)
    elif mishap == "keeper dies":
        processes.end(keeper, job)
    else:
        site.crash()
        gate.open()
        eventually(lambda: not processes.alive(keeper))
        for path in site.home.spool.iterdir() if mishap == "spool is wiped" else ():
            path.unlink()
        site.start()
    if mishap == "spool is wiped":
        site.until(site.has_no_receipts)
    else:
        site.result(key)
        site.restart()  # before the broker has stored the result
        site.result(key)
    outcome = {"stop": "stopped", "agent is down": "succeeded 0"}.get(mishap, "lost")
    assert site.diary == ["prolog", f"epilog {outcome}"]


def test_epilog_follows_a_reboot(site, gate, monkeypatch):
    site.hook()
    site.told(Started, key := site.launch(gate.command))
    job = gate.reached()
    site.crash()
    processes.end(job.parent(), job)
    identity = load_identity(site.home.agent_state, "node1")._replace(boot="later")
    monkeypatch.setattr("tests.agent.bench.load_identity", lambda *_: identity)
    site.start()
    assert site.result(key).outcome.message == "the machine restarted"
    assert site.diary == ["prolog", "epilog lost"]


def test_epilog_outlives_the_agent_and_the_next_one_hears_of_it(site, gate):
    site.hook(epilog=gate.command)
    key = site.launch("true")
    site.until(lambda: gate.arrivals)
    site.restart()
    site.until(lambda: [it for it in site.executor.held() if it.relayed])
    assert not any(isinstance(each, Ended) for each in site.news)
    gate.open(4)
    assert site.result(key).outcome.exit_code == 0
    assert site.diary == ["prolog", "epilog succeeded 0"]
    assert "exited with code 4" in site.problem


def test_launch_that_is_sent_again_waits_for_the_hooks_of_its_first_try(site, gate):
    site.hook(gate.command)
    site.launch(site.job)
    site.until(lambda: gate.arrivals)
    site.restart()
    assert site.executor.held() == []
    key = site.launch(site.job, number=1)
    gate.open()
    assert site.result(key).outcome.reason is None
    assert site.diary == ["prolog", "epilog unstarted", "prolog", "job", "epilog succeeded 0"]


def test_hook_whose_runner_is_killed_is_ended_and_not_run_again(site, gate):
    site.hook(epilog=gate.command)
    key = site.launch("true")
    site.until(lambda: gate.arrivals)
    shell, receipt = gate.reached(), site.home.agent_state / "hooks" / key
    eventually(lambda: "epilog_shell" in receipt.read_text())
    psutil.Process(shell.ppid()).kill()
    assert site.result(key).outcome.reason is None
    assert "the epilog of job 1 was cut short" in site.problem
    assert len(gate.arrivals) == 1
    eventually(lambda: not processes.alive(shell))


@pytest.mark.parametrize(("prolog", "diary"), [(None, ["epilog succeeded 0"]), ("", [])])
def test_running_job_gets_a_new_epilog_unless_that_has_a_prolog(site, gate, prolog, diary):
    site.told(Started, key := site.launch(gate.command))
    site.hook(prolog)
    gate.open()
    site.result(key)
    assert site.diary == diary


def play(queue, fails, seconds):
    """A node with one place, offered the first job that it wants. Returns when each was tried."""
    setbacks, tried, aside = Setbacks(), [], 0
    for now in range(seconds):
        setbacks.lapse(now)
        aside += setbacks.problem is not None
        barred = {(each.user, each.job) for each in setbacks.bars}
        wanted = (it for it in queue if not barred & {it, (it[0], None)})
        if setbacks.problem is None and (job := next(wanted, None)):
            tried.append((now, job))
            if fails(*job):
                setbacks.note_prolog_failure(*job, "it failed", now)
            else:
                setbacks.note_success("prolog", *job)
                queue.remove(job)
    return tried, aside / seconds


def test_broken_node_is_tried_with_growing_pauses():
    tried, _ = play([(f"user{n}", str(n)) for n in range(9)], lambda *_: True, 1100)
    assert [now for now, _ in tried] == [0, 30, 90, 210, 450, 750, 1050]


@pytest.mark.parametrize(
    ("bad", "good_user"), [(1, "eve"), (2, "eve"), (1, "bob"), (300, "bob")], ids=str
)
def test_work_whose_prolog_always_fails_leaves_the_node_to_the_rest(bad, good_user):
    failing = [("eve", f"1.{n}") for n in range(bad)]
    queue = [*failing, *((good_user, str(n)) for n in range(2, 6000))]
    tried, aside = play(queue, lambda user, job: "." in job, 5000)
    assert next(now for now, job in tried if job not in failing) <= 100
    assert aside < 0.2
    assert max(now for now, job in tried if job in failing) > 3000  # it is never given up
