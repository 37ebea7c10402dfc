"""What is said of the jobs in a waiting job's way: to its owner, to theirs and by `doctor`."""

import pytest

from taskq.pending_notes import PendingNotes
from taskq_broker.server.views import blockers
from taskq_broker.server.views.privacy import PublicViews
from taskq_protocol.messages.specs import ArraySpec
from tests.simulation.test_estimates import HOUR, cluster_of, info, teach


def doctor(bench):
    return [finding.message for finding in blockers.findings(bench.cluster)]


def test_the_first_few_are_named_and_the_worst_comes_first():
    bench = cluster_of(6)
    limited = [bench.submit("bob", gpus=1, time_limit=4 * HOUR) for _ in range(4)]
    bench.wait(HOUR)
    notebook = bench.submit(name="notebook", gpus=1)
    bystander = bench.submit()
    bench.wait(2 * HOUR)
    large = bench.info(bench.submit("cy", gpus=6))
    assert large.blocked_by == list(map(str, [notebook, *limited]))
    assert large.message.endswith(
        '; in the way: job 5 (ann\'s "notebook", running for 2h, no --time), '
        'job 1 (bob\'s "job", running for 3h, --time 4h), '
        'job 2 (bob\'s "job", running for 3h, --time 4h), and 2 more'
    )
    assert "shorten its limit" in bench.info(limited[0]).warnings[0]
    assert (bench.info(bystander).blocking, bench.info(bystander).warnings) == (None, [])


def test_nobody_is_warned_of_a_full_queue_in_which_nothing_idles():
    bench = cluster_of(2)
    running = [bench.submit(gpus=1) for _ in range(2)]
    large, small = bench.submit(gpus=2), bench.submit(gpus=1)
    assert bench.info(large).blocked_by == list(map(str, running))
    assert len(bench.info(small).blocked_by) == 1
    assert [bench.info(each).blocking for each in running] == [str(large)] * 2
    assert [bench.info(each).warnings for each in running] == [[], []]
    assert doctor(bench) == []


@pytest.mark.parametrize(
    ("usual", "limit", "start"),
    [
        (None, None, "unknown"),
        (None, 5 * HOUR, "about 5h away"),
        (3 * HOUR, None, "about 3h away"),
        (None, 600, None),
        (600, None, None),
    ],
)
def test_doctor_warns_of_idle_gpus_unless_the_wait_is_short(usual, limit, start):
    bench = cluster_of(2)
    if usual:
        teach(bench, "job", usual)
    bench.submit(gpus=1, time_limit=limit)
    bench.submit("bob", gpus=2)
    assert [f"whose start is {start}" in each for each in doctor(bench)] == [True] * bool(start)


def test_an_array_says_which_of_its_tasks_is_in_the_way():
    bench = cluster_of(4)
    array = bench.submit(gpus=1, array=ArraySpec(indices=[0, 1]))
    large = bench.submit("bob", gpus=4)
    assert bench.info(large).blocked_by == ["1_0", "1_1"]
    (warning,) = info(bench, array).warnings
    assert warning.startswith('task 1_0 is in the way of job 2 (bob\'s "job"), and 2 GPUs are kept')


def test_idle_cpus_count_for_a_job_without_gpus():
    bench = cluster_of(0)
    small, _ = bench.submit(cpus=1), bench.submit(cpus=8)
    assert "7 CPUs are kept idle" in bench.info(small).warnings[0]


def test_a_reserved_job_says_that_it_lets_shorter_ones_go_first():
    bench = cluster_of(2)
    teach(bench, "train", 10 * HOUR, gpus=2)
    teach(bench, "eval", 60)
    first = bench.submit(name="notebook", gpus=1)
    second, short = bench.submit(name="train", gpus=2), bench.submit(name="eval", gpus=1)
    assert "shorter" not in bench.info(second).message
    bench.end(first)
    assert "; it lets shorter jobs go first" in bench.info(second).message
    assert bench.info(second).blocked_by == [str(short)]


def test_a_name_cannot_pass_for_the_message_and_advice_is_for_the_owner():
    bench = cluster_of(2)
    number = bench.submit(name='a"), job 9 (\u202e' + "x" * 200, gpus=1)
    message = bench.info(bench.submit("bob", gpus=2)).message
    assert f"""(ann's "a'), job 9 (?{"x" * 24}...", running""" in message
    submission = bench.cluster.submissions[number]
    (public,) = PublicViews(bench.cluster).job(submission, submission.jobs[None]).warnings
    assert bench.info(number).warnings[0].startswith(f"{public}; give it a limit")


def test_whoever_waits_is_told_once_while_times_and_blockers_change():
    bench, told = cluster_of(3), []
    notes = PendingNotes(told.append)
    first = bench.submit(gpus=1, time_limit=HOUR / 2)
    bench.submit(gpus=1, time_limit=HOUR)
    bench.submit(gpus=3)
    small = bench.submit(gpus=1)
    for seconds in (0, 1, 100, 1000):
        bench.wait(seconds)
        notes.tell(bench.info(small))
    bench.end(first)
    notes.tell(bench.info(small))
    assert len(told) == 1
    assert told[0].endswith("(estimate)")
    bench.hold(small)
    notes.tell(bench.info(small))
    assert told[1:] == ["job 4 is pending: held until `taskq release 4`"]


@pytest.mark.parametrize("limit", [None, 5 * HOUR])
def test_a_job_that_was_let_into_the_room_is_not_blamed_while_it_keeps_no_one_waiting(limit):
    bench = cluster_of(4)
    notebook = bench.submit(name="notebook", gpus=1, time_limit=limit)
    bench.wait(1)
    bench.submit("bob", gpus=4)
    short = bench.submit("cy", gpus=1, time_limit=300)
    assert [len(bench.info(each).warnings) for each in (notebook, short)] == [1, 0]
    bench.end(notebook)
    assert bench.info(short).warnings[0].startswith("is in the way of job 2")


def test_a_job_at_its_quota_names_those_that_hold_it():
    bench = cluster_of(8, quota=2)
    held = [bench.submit(gpus=1) for _ in range(2)]
    bench.submit(gpus=1, preemptible=True), bench.submit(), bench.submit("bob", gpus=1)
    waiting = bench.info(bench.submit(gpus=1))
    assert (waiting.reason, waiting.blocked_by) == ("limit", list(map(str, held)))
    assert 'and ann holds 2; in the way: job 1 (ann\'s "job", running' in waiting.message


def test_an_array_whose_tasks_were_all_preempted_says_why_it_waits():
    bench = cluster_of(2)
    array = bench.submit(gpus=1, preemptible=True, array=ArraySpec(indices=[0, 1]))
    assert info(bench, array).reason is None
    ordinary = bench.submit("bob", gpus=2)
    bench.end("1_0"), bench.end("1_1")
    waiting = info(bench, array)
    assert (waiting.state, waiting.reason) == ("running", "resources")
    assert waiting.message.startswith("needs 1 GPU; node0 has 0 free")
    assert waiting.expected_start
    bench.end(ordinary)
    assert info(bench, array).reason is None


def test_a_held_array_is_released_by_its_own_id_and_not_its_first_tasks():
    bench = cluster_of(0)
    array = bench.submit(gpus=1, array=ArraySpec(indices=[0, 1]))
    bench.hold(array)
    assert info(bench, array).message == "held until `taskq release 1`"
    assert info(bench, array, 0).message == "held until `taskq release 1_0`"
