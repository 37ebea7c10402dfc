import dataclasses
import subprocess
import sys
from itertools import islice

import pytest
from msgspec.structs import replace

from benchmarks import baselines, estimates, replay, waiting
from benchmarks.csv_files import BadFileError
from benchmarks.traces import Job, Pool, read_trace
from taskq_broker.core import dispatching
from tests.broker.streams import HOUR, exponential, stream, together

POOLS = "pool,nodes,gpus_per_node\nlab,2,8\ndesk,1,1\n"
COLUMNS = "submit_s,duration_s,gpus,user,name,pool"
# The job of 12 GPUs takes both nodes, so the one after it waits too.
JOBS = f"""{COLUMNS}
0,7200,8,ann,train,lab
0,3600,1,ann,,desk
1800,10,1,bob,,desk
3600,7200,12,bob,large,lab
10800,60,2,ann,eval,lab
"""


def write(folder, jobs, pools=POOLS):
    (folder / "jobs.csv").write_bytes(jobs.encode())
    (folder / "pools.csv").write_bytes(pools.encode())
    return folder / "jobs.csv", folder / "pools.csv"


def measure(folder, jobs, *options):
    command = [sys.executable, waiting.__file__, *write(folder, jobs), *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_waits_are_reported_by_size_with_the_mean_last(tmp_path):
    assert measure(tmp_path, JOBS).stdout.splitlines() == [
        "taskq: 5 jobs on 17 GPUs",
        "median wait 0.50 h",
        "99th percentile 1.00 h",
        "longest wait 1.00 h",
        "mean for 1 GPU 0.25 h",
        "mean for 2-4 GPUs 1.00 h",
        "mean for 5-8 GPUs 0.00 h",
        "mean for 9-32 GPUs 1.00 h",
        "mean wait 0.50 h",
    ]


def test_one_pool_is_sampled_under_a_baseline(tmp_path):
    jobs = JOBS + "7200,3600,1,cat,,desk\n" * 48
    result = measure(tmp_path, jobs, "--pool", "desk", "--samples", "2", "--policy", "fifo")
    assert result.stdout.splitlines()[-2:] == [
        "the samples' mean waits are from 22.07 to 22.07 h",  # (0.5 + 1 + 2 + ... + 46) / 49
        "mean wait 22.07 h",
    ]


def test_estimates_are_set_against_what_came_true(tmp_path):
    # With no history, a job is expected to take an hour.
    jobs = f"{COLUMNS}\n0,14400,1,ann,,desk\n0,2700,1,bob,,lab\n0,2700,1,cat,,lab\n0,9,1,dan,,desk"
    lines = measure(tmp_path, jobs, "--estimates").stdout.splitlines()
    assert lines[1:3] == [
        "start, estimated at submit, for 1 job: 0% within a factor of two; "
        "median error 3.00 h, of a median 4.00 h to go",
        "end, estimated at the start, for 4 jobs: 50% within a factor of two; "
        "median error 1.62 h, of a median 0.75 h to go",
    ]
    assert lines[3].startswith("end, estimated at a random moment, for 4 jobs: ")
    assert lines[-1] == "mean wait 1.00 h"


def busy_pool():
    small = stream(["ann", "bob"], exponential, HOUR, demand=4)
    large = stream(["bob", "cat"], exponential, 4 * HOUR, demand=4, gpus=8)
    return Pool("lab", 2, 4), list(islice(together(small, large), 200))


def test_asking_for_estimates_changes_no_start():
    pool, jobs = busy_pool()
    assert estimates.replay_and_ask(pool, jobs)[0] == replay.taskq(pool, jobs)


def test_no_start_depends_on_how_long_a_job_that_has_not_ended_will_run():
    pool, jobs = busy_pool()
    starts, cut = replay.taskq(pool, jobs), jobs[150].submitted
    longer = [
        job if starts[job] + job.duration <= cut else dataclasses.replace(job, duration=99 * HOUR)
        for job in jobs
    ]
    other_starts = replay.taskq(pool, longer)
    assert [min(other_starts[job], cut) for job in longer] == [
        min(starts[job], cut) for job in jobs
    ]


def test_an_unknown_pool_is_an_error_that_names_the_others(tmp_path):
    result = measure(tmp_path, JOBS, "--pool", "attic")
    assert result.returncode == 1
    assert result.stderr == "error: no job is in pool 'attic'; the pools with jobs are desk, lab\n"


def test_a_sample_drops_the_same_two_percent_for_the_same_seed():
    pool = Pool("lab", 1, 8)
    trace = {pool: [Job(second, 1, 1, "ann") for second in range(500)]}
    kept = waiting.sample(trace, 42)[pool]
    assert len(kept) == 490
    assert kept == waiting.sample(trace, 42)[pool] != waiting.sample(trace, 43)[pool]


@pytest.mark.parametrize(
    ("policy", "starts"),
    [
        (baselines.fifo, [110, 160, 180]),
        (baselines.sjf, [160, 110, 130]),
        (baselines.qssf, [140, 190, 110]),
    ],
)
def test_each_baseline_has_its_own_order(policy, starts):
    earlier = [Job(0, 10, 2, "quick"), Job(0, 100, 2, "slow")]
    jobs = [Job(110, 50, 2, "slow"), Job(110, 20, 2, "slow"), Job(110, 30, 2, "quick")]
    started = policy(Pool("lab", 1, 2), [*earlier, *jobs])
    assert [started[job] for job in jobs] == starts


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{COLUMNS.upper()}\r\n\r\n 9 , 1.5, 2.0, ann, ;;;;;;;;;;;;;;;;;, lab\r\n,,,,,\r\n",
        f'sep=;\n{COLUMNS.replace(",", ";")}\n9;1.5;2;"ann";"a;b";lab\n',
        f'Our "lab", in May\n\n{COLUMNS}\n9e0,1.5,2,ann,"two\nlines",lab',
        "pool\tuser\tnote\tgpus\tduration_s\tsubmit_s\rlab\tann\t\t2\t1.5\t9\r",
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, text):
    [(pool, [job])] = read_trace(*write(tmp_path, text)).items()
    assert pool == Pool("lab", 2, 8)
    assert (job.submitted, job.duration, job.gpus, job.user) == (9, 1.5, 2, "ann")


def test_jobs_arrive_by_their_times_and_then_by_their_lines(tmp_path):
    text = f"{COLUMNS}\n5,1,1,c,,lab\n1,9,1,b,,lab\n1,1,1,a,,lab\n"
    [jobs] = read_trace(*write(tmp_path, text)).values()
    assert [job.user for job in jobs] == ["b", "a", "c"]


@pytest.mark.parametrize(
    ("jobs", "pools", "complaint"),
    [
        ("", POOLS, "jobs.csv is empty"),
        (COLUMNS, POOLS, "jobs.csv has no jobs"),
        (POOLS, JOBS, "pools.csv has no column nodes or gpus_per_node"),
        (f"{COLUMNS},gpus\n", POOLS, "jobs.csv has the column gpus twice"),
        (f"{JOBS}0,1,17,a,,lab", POOLS, "line 7: the job needs 17 GPUs, and pool lab has 16"),
        (f"{JOBS}0,1,1,a,,attic", POOLS, "line 7: .* has no pool 'attic'"),
        (f"{JOBS}0,nan,1,a,,lab", POOLS, "line 7: duration_s is 'nan'"),
        (f"{JOBS}-1,1,1,a,,lab", POOLS, "line 7: submit_s is '-1'"),
        (f"{JOBS}0,1,0,a,,lab", POOLS, "line 7: gpus is '0'"),
        (f"{JOBS}0,1,1,,,lab", POOLS, "line 7: user is empty"),
        (f'{JOBS}0,1,1,a,"x,lab', POOLS, "line 7: unexpected end of data"),
        (JOBS, f"{POOLS}lab,1,1", "pools.csv, line 4: pool lab is listed twice"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, jobs, pools, complaint):
    with pytest.raises(BadFileError, match=complaint):
        read_trace(*write(tmp_path, jobs, pools))


@pytest.mark.parametrize(
    ("given", "complaint"),
    [(("node00000:0", "node00000:1"), "given twice"), (("node00000:0",), "was given {")],
)
def test_a_launch_on_the_wrong_gpus_stops_the_replay(monkeypatch, given, complaint):
    launch_order = dispatching.launch_order

    def astray(*arguments):
        launch = launch_order(*arguments)
        return replace(launch, allocation=replace(launch.allocation, gpus=given))

    monkeypatch.setattr(dispatching, "launch_order", astray)
    with pytest.raises(replay.BrokenPromiseError, match=complaint):
        replay.taskq(Pool("lab", 1, 4), [Job(0, 9, 2, "ann"), Job(1, 9, 2, "bob")])


def test_a_job_that_never_runs_stops_the_replay():
    with replay.replaying(Pool("lab", 1, 4)) as run:
        run.cluster.paused = "the disk is full"
        with pytest.raises(replay.BrokenPromiseError, match="1 job never ran"):
            list(run.moments([Job(0, 9, 2, "ann")]))
