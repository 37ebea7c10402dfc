"""Who passes a reservation, over hours and days of the real core's time."""

from contextlib import closing
from unittest import mock

import pytest

from taskq_broker.core import adopting, clock_jumps
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.news import node_lifecycle
from taskq_broker.model.instant import Instant
from taskq_broker.scheduler.run_times import RunTimes
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.host.clock import Jump
from taskq_protocol.host.config import Config
from taskq_protocol.messages.attempts import Held, Started, Sync
from tests.simulation.bench import Bench

MINUTE, HOUR = 60, 3600


@pytest.fixture
def bench():
    bench = Bench()
    with closing(bench.ledger):
        bench.add_node(["T4"] * 4)
        yield bench


def wait(bench, seconds):
    bench.wait(seconds)
    bench.settle()


def teach(bench, seconds, *, exit_code=0, **options):
    number = bench.submit(**options)
    wait(bench, seconds)
    bench.end(number, exit_code)
    wait(bench, 2)


def restart(bench):
    now = Instant(bench.now, bench.now)
    bench.cluster = Cluster(
        bench.ledger, Config(), now, epoch=str(bench.now), is_privileged=lambda _: False
    )
    adopting.resume(bench.cluster)
    for name, box in bench.boxes.items():
        runs = [run for run in bench.runs.values() if name in run.allocations]
        held = [Held(run.key, run.allocations[name], Started(run.key, None)) for run in runs]
        node_lifecycle.on_sync(bench.cluster, name, Sync("boot", box.report(), held))
    bench.settle()


def test_a_job_that_was_short_passes_though_a_long_one_of_its_size_is_ahead(bench):
    teach(bench, MINUTE, name="eval", gpus=1)
    teach(bench, 30 * HOUR, name="train", gpus=1)
    teach(bench, 5, name="crash", gpus=1, exit_code=1)
    restart(bench)
    bench.submit("bob", name="notebook", gpus=1)
    large = bench.submit("cat", gpus=4)
    kept = [bench.submit(name=name, gpus=1) for name in ("train", "crash", "new")]
    kept.append(bench.submit("dan", name="eval", gpus=1))
    short = bench.submit(name="eval", gpus=1)
    assert short in bench.runs
    assert bench.waiting == [large, *kept]


def test_longer_jobs_pass_as_the_one_in_the_way_grows_older_up_to_a_day(bench):
    bench.submit("bob", name="notebook", gpus=1)
    large = bench.submit("cat", gpus=4)
    hours = {n: bench.submit(name=f"{n}h", gpus=1, time_limit=n * HOUR) for n in (3, 30)}
    wait(bench, 2 * HOUR)
    assert bench.waiting == [large, *hours.values()]
    wait(bench, 2 * HOUR)
    assert bench.waiting == [large, hours[30]]
    bench.end(hours[3])
    wait(bench, 500 * HOUR)
    assert bench.waiting == [large, hours[30]]


def test_a_start_that_is_sure_and_soon_is_not_put_at_risk(bench):
    teach(bench, MINUTE, gpus=1)
    bench.submit("bob", gpus=1, time_limit=30 * MINUTE)
    waiting = [bench.submit("cat", gpus=4), bench.submit(gpus=1)]
    assert bench.waiting == waiting


def test_a_passer_is_no_elder_after_a_restart_and_the_day_runs_on(bench):
    teach(bench, MINUTE, gpus=1)
    notebook = bench.submit("bob", name="notebook", gpus=1)
    large = bench.submit("cat", gpus=4)
    overruns = bench.submit(gpus=1)
    bench.end(notebook)
    wait(bench, 23 * HOUR)
    restart(bench)
    short = bench.submit(gpus=1, time_limit=5 * MINUTE)
    assert bench.waiting == [large, short]

    wait(bench, 2 * HOUR)  # by now idle GPUs would not save the day
    assert short in bench.runs
    bench.end(short)
    bench.end(overruns)
    assert large in bench.runs


def test_a_long_job_lets_cheap_ones_go_first_but_not_against_a_priority_or_fair_share(bench):
    teach(bench, 50 * HOUR, user="bob", name="train", gpus=4)
    for user in ("ann", "bob"):
        teach(bench, 10 * MINUTE, user=user, name="plot", gpus=1)
    teach(bench, 5 * HOUR, name="train", gpus=4)
    teach(bench, MINUTE, name="eval", gpus=1)
    running = bench.submit("cat", gpus=4)
    large = bench.submit(name="train", gpus=4)
    cheap = bench.submit(name="eval", gpus=1)
    later = [
        bench.submit(name="plot", gpus=1, priority=200),
        bench.submit("bob", name="plot", gpus=1),
    ]
    bench.end(running)
    assert list(bench.runs) == [cheap]
    bench.end(cheap)
    assert (list(bench.runs), bench.waiting) == ([large], later)


@pytest.mark.parametrize("jump", [0, 100 * HOUR, -100 * HOUR])
def test_whoever_has_had_more_and_has_misled_passes_only_with_a_time_limit(bench, jump):
    wait(bench, 200 * HOUR)
    teach(bench, 5, name="trick", gpus=1)
    teach(bench, 2 * HOUR, name="trick", gpus=1)
    teach(bench, 5, name="quick", gpus=1)
    bench.wait(jump)
    bench.cluster.clock.skew += jump
    clock_jumps.on_jump(bench.cluster, Jump(bench.now - jump, jump))
    bench.submit("bob", name="notebook", gpus=1)
    waiting = [bench.submit("cat", gpus=4), bench.submit(name="quick", gpus=1)]
    honest = bench.submit(name="quick", gpus=1, time_limit=MINUTE)
    assert bench.waiting == waiting
    bench.end(honest)
    wait(bench, 25 * HOUR)
    assert bench.waiting == waiting[:1]


def passes_a_notebook(bench, **options):
    bench.submit("bob", name="notebook", gpus=1)
    bench.submit("cat", gpus=4)
    return bench.submit(gpus=1, **options) in bench.runs


def test_a_job_whose_like_never_finished_is_not_known_to_be_short(bench):
    teach(bench, 20 * MINUTE, gpus=1, exit_code=1)
    restart(bench)
    assert not passes_a_notebook(bench)


def test_a_run_that_its_limit_cut_short_does_not_make_its_like_seem_shorter(bench):
    teach(bench, 5 * HOUR, gpus=1)
    teach(bench, MINUTE, gpus=1, time_limit=MINUTE, exit_code=1)
    assert bench.info(bench.submit(gpus=1)).expected_end.timestamp() == bench.now + 5 * HOUR


def test_the_last_minutes_of_a_resumed_job_are_not_its_run_time(bench):
    resumed = bench.submit(gpus=1, retries=1, retry_delay=0)
    wait(bench, 9 * MINUTE)
    bench.end(resumed, exit_code=1)
    wait(bench, MINUTE)
    bench.end(resumed)
    assert not passes_a_notebook(bench)


@pytest.mark.parametrize(
    ("before", "now", "passes"),
    [(None, 100, False), (1, 100, False), (100, 100, True), (None, 5, True)],
)
def test_a_longer_limit_than_its_like_had_says_that_a_job_may_be_longer(bench, before, now, passes):
    teach(bench, MINUTE, gpus=1, time_limit=before and before * HOUR)
    assert passes_a_notebook(bench, time_limit=now * HOUR) == passes


@pytest.mark.parametrize("hours", [2, 30])
def test_no_more_pass_on_a_prediction_that_one_in_the_way_has_proved_wrong(bench, hours):
    teach(bench, MINUTE, gpus=1)
    notebook = bench.submit("bob", name="notebook", gpus=1)
    large = bench.submit(name="large", gpus=4)
    overruns = bench.submit(gpus=1)
    bench.end(notebook)
    wait(bench, hours * HOUR)
    second = bench.submit(gpus=1)
    bench.end(overruns)
    assert (list(bench.runs), bench.waiting) == ([large], [second])


def test_a_job_without_gpus_is_not_cheaper_for_that(bench):
    teach(bench, 15 * MINUTE, name="train", gpus=1)
    running = bench.submit("bob", cpus=8)
    reserved = bench.submit(name="train", gpus=1, cpus=4)
    bench.submit("cat", cpus=8, time_limit=20 * HOUR)
    bench.end(running)
    assert list(bench.runs) == [reserved]


def test_those_in_the_way_are_weighed_once_however_many_kinds_of_jobs_wait(bench):
    def predictions_in_a_pass_and_a_listing():
        with mock.patch.object(RunTimes, "of", autospec=True, side_effect=RunTimes.of) as of:
            wait(bench, MINUTE)
            views = JobViews(bench.cluster)
            for submission in bench.cluster.submissions.values():
                views.job(submission, submission.jobs[None])
        return sum(call.args[1].user == "bob" for call in of.call_args_list)

    bench.submit("bob", name="notebook", gpus=1)
    bench.submit("cat", gpus=4)
    bench.submit(gpus=1, time_limit=9 * HOUR)
    for_one = predictions_in_a_pass_and_a_listing()
    for n in range(1, 20):
        bench.submit(gpus=1, time_limit=9 * HOUR + n)
    assert predictions_in_a_pass_and_a_listing() == for_one


@pytest.mark.parametrize(
    "names",
    [["caf\udce9.py"], [f"{n}".ljust(256, "\U0001f680") for n in range(130)]],
    ids=["not utf-8", "many and long"],
)
def test_what_is_learned_is_read_back_whatever_the_names(bench, names):
    for name in names:
        teach(bench, MINUTE, name=name, gpus=1)
    restart(bench)
    assert passes_a_notebook(bench, name=names[-1])
