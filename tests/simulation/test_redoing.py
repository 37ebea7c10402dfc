"""The rules of `update`, `retry --downstream`, alerts and `--begin`, on the broker's core."""

import pytest

from taskq_broker.core import adopting, clock_jumps
from taskq_broker.core.cluster import Cluster
from taskq_broker.core.requests.admission import on_submit
from taskq_broker.core.requests.recalling import recall
from taskq_broker.core.requests.retrying import on_retry
from taskq_broker.core.requests.updating import on_update
from taskq_broker.core.steps import step
from taskq_broker.model.callers import Caller
from taskq_broker.server.queries import JobReader
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput, Refused
from taskq_protocol.host.clock import Jump
from taskq_protocol.messages.amendments import Amendment
from taskq_protocol.messages.own_jobs import Origin
from taskq_protocol.messages.requests import Recall, Retry, Submit, Update
from taskq_protocol.messages.specs import ArraySpec, Begin, Dependency, JobSpec, Variation
from taskq_protocol.values.ids import parse_id
from tests.simulation.bench import GIB, Bench

ANN = Caller("ann")


@pytest.fixture
def bench():
    bench = Bench()
    bench.add_node(["T4", "T4"])
    return bench


def update(bench, *ids, caller=ANN, **given):
    changes = {name: given.pop(name) for name in [*given] if name in JobSpec.__struct_fields__}
    request = Update(ids=[*map(str, ids)], amendment=Amendment(changes=changes, **given))
    changed = on_update(bench.cluster, caller, request)
    bench.settle()
    return changed


def retry(bench, *ids, **given):
    changed = on_retry(bench.cluster, ANN, Retry(ids=[*map(str, ids)], **given))
    bench.settle()
    return changed


def after(*ids, kind="afterok"):
    return {"dependencies": [Dependency(kind, str(id)) for id in ids]}


def follow(bench, id, *targets):
    return update(bench, id, replaced=("afterok",), **after(*targets))


def stored(bench, id):
    """As a broker that has just started would show it."""
    old, id = bench.cluster, parse_id(str(id))
    cluster = Cluster(
        bench.ledger, old.settings, old.now, epoch="f", is_privileged=old.is_privileged
    )
    adopting.resume(cluster)
    submission = step(cluster.pace, adopting.load(cluster, id.number))
    return JobViews(cluster).job(submission, submission.jobs[id.task])


def run_all(bench):
    """The ids in the order in which they ended, the latest first where there was a choice."""
    order = []
    while bench.runs:
        order.append(max(bench.runs, key=lambda id: parse_id(str(id))))
        bench.end(order[-1])
    return order


def test_updated_job_keeps_its_place(bench):
    running, first, second = (bench.submit(gpus=count) for count in (2, 1, 2))
    update(bench, first, gpus=2, name="wider")
    assert run_all(bench) == [running, first, second]


def test_reservation_is_worked_out_anew_for_a_job_that_asks_for_something_else(bench):
    bench.submit(gpus=1)
    wide, narrow = bench.submit(gpus=2), bench.submit(gpus=1)
    assert narrow not in bench.runs
    update(bench, wide, preemptible=True)
    assert narrow in bench.runs


def test_no_job_is_changed_if_one_would_fail_a_check(bench):
    bench.submit(gpus=2)
    small, large = bench.submit(gpus=1), bench.submit(gpus=1, nodes=2)
    with pytest.raises(Refused, match=f"job {large}: "):
        update(bench, small, large, mem=GIB)
    assert bench.info(small).mem_mib is None
    assert update(bench, small, large, name="renamed", time_limit=5).count == 2
    assert update(bench, small, large, mem=GIB, wait_for_node=True).count == 2


@pytest.mark.parametrize(
    ("before", "changes", "expected"),
    [
        ({"gpus": 1, "gpu_fraction": 0.5}, {"gpus": 2}, {"gpus": 2}),
        ({"gpus": 2, "gpu_mem": GIB}, {"gpu_fraction": 0.5}, {"gpus": 0.5, "gpu_mem_mib": None}),
        ({"gpus": 1, "gpu_models": ("T4",)}, {"gpus": None}, {"gpus": 0, "gpu_models": []}),
        ({}, {"gpu_models": ["T4"]}, {"gpus": 1}),
        ({"gpus": 2}, {"min_gpu_mem": GIB}, {"gpus": 2}),
        ({"retries": 1, "retry_delay": 5}, {"retries": None}, {"retry_delay_seconds": None}),
        ({"priority": 1}, {"priority": None}, {"priority": 100}),
    ],
)
def test_change_replaces_what_it_contradicts(bench, before, changes, expected):
    job = bench.submit(**after(bench.submit()), **before)
    update(bench, job, **changes)
    assert {name: getattr(stored(bench, job), name) for name in expected} == expected


@pytest.mark.parametrize(
    "changes", [{"cpus": -1}, {"cpus": "2"}, {"command": ["rm"]}, {"umask": 0}, {"future": 1}]
)
def test_broker_trusts_no_clients_changes(bench, changes):
    request = Update(ids=[str(bench.submit(gpus=9))], amendment=Amendment(changes=changes))
    with pytest.raises((Refused, InvalidInput)):
        on_update(bench.cluster, ANN, request)
    assert not bench.cluster.changes


def test_tasks_that_ran_or_run_keep_what_they_had(bench):
    bench.submit(array=ArraySpec([0, 1, 2, 3, 4], limit=1), cpus=1, name="old")
    bench.end("1_0")
    bench.end("1_1", exit_code=1)
    update(bench, "1_4", name="own", mem=GIB)
    changed = update(bench, 1, cpus=3)
    assert (changed.count, changed.notes) == (3, ["1 task under way stayed unchanged"])
    tasks = [stored(bench, f"1_{task}") for task in range(5)]
    assert [each.cpus for each in tasks] == [1, 3, 1, 3, 3]
    assert [(each.name, each.mem_mib) for each in tasks[3:]] == [("old", None), ("own", 1024)]

    update(bench, 1, max_running=2)
    assert [run.allocations["node0"].cpus for run in bench.runs.values()] == [1, 3]
    update(bench, 1, max_running=None)
    assert len(bench.runs) == 3
    with pytest.raises(Refused, match="share their --max-running"):
        update(bench, "1_1", max_running=1)


def test_tasks_are_not_given_one_output_file(bench):
    job = bench.submit(array=ArraySpec([0, 1, 2]), **after(bench.submit()))
    for ids in ([job], [f"{job}_0-1"]):
        with pytest.raises(Refused, match="same output file"):
            update(bench, *ids, output="one.log")
    assert update(bench, f"{job}_0", output="one.log").count == 1


def test_update_of_an_array_overrides_the_gpus_of_its_lines(bench):
    variations = [Variation("a", gpus=0), Variation("b", gpus=1), Variation("c")]
    job = bench.submit(array=ArraySpec([0, 1, 2], variations), **after(bench.submit()))
    update(bench, job, gpus=2)
    assert [stored(bench, f"{job}_{task}").gpus for task in range(3)] == [2, 2, 2]


def test_what_tasks_may_differ_in_is_bounded_and_reused(bench, monkeypatch):
    monkeypatch.setattr(limits, "REVISIONS", 3)
    job = bench.submit(array=ArraySpec([*range(9)]), **after(bench.submit()))
    for round in range(9):
        update(bench, f"{job}_0", name=f"again {round}")
        update(bench, f"{job}_{round}", mem=GIB + round, time_limit=1 + round)
    for task in (1, 2):
        update(bench, f"{job}_{task}", name=f"own {task}")
    with pytest.raises(Refused, match="differ in too many ways"):
        update(bench, f"{job}_3", name="one too many")


def test_job_may_follow_a_later_one_but_not_itself(bench):
    first = bench.submit()
    second = bench.submit(**after(first))
    third = bench.submit(**after(second))
    late = bench.submit(**after(first))
    for target, way in [(second, "2 after 2"), (third, "2 after 3 after 2")]:
        with pytest.raises(Refused, match=f"wait for itself: {way} .see"):
            follow(bench, second, target)
    follow(bench, second, late)
    assert stored(bench, second).message == f"waits for job {late} to succeed"
    assert bench.ledger.dependents(first) == [late]

    bench.end(first, exit_code=1)
    assert stored(bench, third).state == "cancelled"
    retry(bench, first)
    assert run_all(bench) == [first, late, second, third]
    retry(bench, first, downstream=True)
    assert run_all(bench) == [first, late, second, third]


def test_jobs_that_are_retried_together_are_taken_in_the_order_of_their_dependencies(bench):
    bench.submit(gpus=2)
    early, late = bench.submit(gpus=1), bench.submit(gpus=1)
    follow(bench, early, late)
    bench.cancel(early)
    bench.cancel(late)
    assert retry(bench, early, late).count == 2


def test_cancelled_followers_wait_again_once_they_follow_a_sound_job(bench):
    broken, mended = bench.submit(), bench.submit()
    second = bench.submit(**after(broken))
    third = bench.submit(**after(second))
    waiting = bench.submit(**after(mended))
    bench.end(broken, exit_code=1)
    with pytest.raises(Refused, match="could never start"):
        follow(bench, waiting, broken)
    follow(bench, second, mended)
    assert run_all(bench) == [mended, waiting, second, third]


def test_downstream_takes_each_follower_as_it_finds_it(bench):
    root = bench.submit()
    done, failed, running, unwanted = (bench.submit(**after(root)) for _ in range(4))
    theirs = bench.submit("ben", **after(root))
    last = bench.submit(**after(done, running))
    for number in (root, done, theirs):
        bench.end(number)
    bench.end(failed, exit_code=1)
    bench.cancel(unwanted)
    bench.end(unwanted)

    notes = retry(bench, root, downstream=True).notes
    assert [note.split(",")[0] for note in notes] == [
        f"job {running} is running",
        f"job {unwanted} was cancelled by hand",
        f"job {theirs} is ben's",
        "3 dependent jobs wait again",
    ]
    assert run_all(bench) == [running, root, running, failed, done, last]


def test_downstream_of_a_task_takes_only_what_followed_that_task(bench):
    bench.submit(array=ArraySpec([0, 1]))
    bench.submit(array=ArraySpec([0, 1]), **after(1, kind="aftercorr"))
    of_other, of_all = bench.submit(**after("2_0")), bench.submit(**after(2))
    assert of_other in run_all(bench)
    retry(bench, "1_1", downstream=True)
    assert run_all(bench) == ["1_1", "2_1", of_all]


def test_alert_and_its_chain_fire_again_even_if_it_is_still_running(bench):
    job = bench.submit()
    alert = bench.submit(**after(job, kind="afternotok"))
    mail = bench.submit(**after(alert))
    tidy = bench.submit(**after(job, kind="afterany"))
    bench.end(job, exit_code=1)
    assert run_all(bench) == [tidy, alert, mail]

    for _ in range(2):  # the second time, the alert has yet to end
        retry(bench, job)
        bench.end(job, exit_code=1)
    assert run_all(bench) == [alert, alert, mail]
    retry(bench, job)
    assert run_all(bench) == [job]
    assert [stored(bench, each).unneeded for each in (alert, mail, tidy)] == [True, True, False]


def test_alert_that_retries_its_job_does_so_once(bench):
    job = bench.submit()
    alert = bench.submit(**after(job, kind="afternotok"))
    bench.end(job, exit_code=1)
    retry(bench, job, origin=Origin(str(alert), bench.runs[alert].key))
    bench.end(alert)
    bench.end(job, exit_code=1)
    assert not bench.runs


def test_job_reserves_nothing_before_its_begin(bench):
    running = bench.submit(gpus=1, time_limit=50)
    later = bench.submit(gpus=2, time_limit=10, begin=Begin(bench.now + 100))
    follower = bench.submit(**after(later))
    assert bench.cluster.scheduler.plan.reservation is None
    assert bench.submit(gpus=1, time_limit=50) in bench.runs
    info = bench.info(later)
    assert (info.reason, info.expected_start.timestamp()) == ("begin", bench.now + 100)
    assert bench.info(follower).expected_start > info.expected_start

    assert running in run_all(bench)
    bench.wait(99)
    bench.settle()
    assert not bench.runs
    bench.wait(1)
    bench.settle()
    assert run_all(bench) == [later, follower]


def test_delay_keeps_its_length_when_the_clock_jumps_and_a_time_does_not(bench):
    at_noon = bench.submit(begin=Begin(bench.now + 100))
    delayed = bench.submit(begin=Begin(at=5, delay=100))  # from a client whose clock is wrong
    bench.wait(500)
    clock_jumps.on_jump(bench.cluster, Jump(bench.now, 500, 0))
    bench.settle()
    assert run_all(bench) == [at_noon]
    assert stored(bench, delayed).begin_at.timestamp() == bench.now + 100


@pytest.mark.parametrize("submitted_on", [None, "gpu1"])
def test_no_other_node_gets_at_a_privileged_users_environment(bench, submitted_on):
    """Even where the head runs no jobs."""
    cluster, spec = bench.cluster, JobSpec(command=("work",), cwd="/", name="job")
    cluster.is_privileged = lambda user: user == "ann"
    there, elsewhere = ANN._replace(vouched_by=submitted_on), ANN._replace(vouched_by="gpu2")
    request = Submit(spec=spec, environment={"TOKEN": "secret"}, hold=True)
    id = on_submit(cluster, there, request).id
    bench.settle()

    def recalled(caller):
        return step(cluster.pace, recall(cluster, caller, Recall(ids=[id]))).jobs

    for attempt in (
        lambda: recalled(elsewhere),
        lambda: update(bench, id, caller=elsewhere, setup="env"),
        lambda: update(bench, id, caller=elsewhere, on=("node0",)),
        lambda: on_retry(cluster, elsewhere, Retry(ids=[id], variables={"BASH_ENV": "/planted"})),
    ):
        with pytest.raises(Refused, match="and ann is privileged"):
            attempt()
    assert recalled(Caller("root", admin=True)) == []
    assert recalled(there)[0].submit.environment == {"TOKEN": "secret"}
    assert update(bench, id, caller=elsewhere, gpus=1).count == 1
    assert update(bench, id, caller=there, env={"LR": "1"}).count == 1


def test_an_arrays_row_follows_the_gpus_of_its_tasks(bench):
    bench.submit(gpus=2)
    array = bench.submit(array=ArraySpec([0, 1, 2]), gpus=1)
    for task, change, expected in (
        ("_2", {"gpus": 2}, (1, 2)),
        ("_0", {"gpus": 0}, (0, 2)),
        ("_0", {"gpu_fraction": 0.5}, (0.5, 2)),
        ("", {"mem": GIB}, (0.5, 2)),
        ("", {"gpus": 2}, (None, 2)),
        ("_0", {"gpus": 1}, (1, 2)),
        ("_1-2", {"gpus": 1}, (None, 1)),
    ):
        update(bench, f"{array}{task}", hold=True, **change)
        row = JobReader(bench.cluster, bench.ledger).show(parse_id(str(array)))
        assert (row.fewest_gpus, row.gpus) == expected
