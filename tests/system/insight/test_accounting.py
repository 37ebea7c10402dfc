"""What each attempt used, and `usage`."""

import sqlite3
import sys
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from taskq import InvalidInput
from taskq_broker.model.accounting import DAY_SECONDS, GpuTime, daily_time
from taskq_broker.model.jobs import Attempt
from taskq_protocol.messages.usage import Consumption
from tests.harness import eventually, until
from tests.harness.accounts import ME

BURN = "import time\nblock = b'x' * (200 << 20)\nwhile time.process_time() < 0.3: pass\n"


def usage_of(job, **figures):
    def matching():
        usage = job.info().usage
        return usage and all(getattr(usage, k) == v for k, v in figures.items()) and usage

    return eventually(matching, describe=lambda: str(job.info().usage))


def test_short_job_has_its_cpu_time_and_peak_ram_and_does_not_pass_them_on(cluster, node):
    usage = cluster.submit(["sh", "-c", '"$0" -c "$1"; true', sys.executable, BURN]).wait().usage
    assert usage.cpu_seconds >= 0.3
    assert 200 <= usage.peak_memory_mib < 300
    assert (usage.mean_gpu_load, usage.peak_gpu_memory_mib) == (None, None)

    following = cluster.submit(["true"]).wait().usage  # by the same keeper
    assert following.cpu_seconds < 0.1
    assert following.peak_memory_mib < 100
    assert cluster.client.usage() == []


def test_figures_show_while_a_job_runs_and_outlast_restarts_and_pruning(cluster, gate):
    node = cluster.add_node(gpus=2, foreign_load_percent=101)
    worker = f'{sys.executable} -c "$0" & '
    command = ["sh", "-c", 2 * worker + gate.command, BURN + "time.sleep(99)"]
    with node.gpus.changed(0, util=90), node.gpus.changed(1, util=30):
        job = cluster.submit(command, gpus=2)
        shell = gate.reached()
        with node.gpus.used_by(shell.pid, 0, "30G"), node.gpus.used_by(shell.pid, 1, "10G"):
            usage_of(job, peak_gpu_memory_mib=30 << 10)
            eventually(lambda: job.info().usage.peak_memory_mib >= 400)
            eventually(lambda: job.info().usage.cpu_seconds >= 0.55)
        [running] = cluster.client.usage()
        assert running.allocated_gpu_hours > 0
        node.agent.kill()
        gate.open()
        node.agent.start()
        ended = job.wait()
    cluster.broker.restart()

    usage = job.info().usage
    assert usage == ended.attempts[0].usage
    assert (usage.mean_gpu_load, usage.peak_gpu_memory_mib) == (60, 30 << 10)
    assert usage.peak_memory_mib >= 400
    assert "60% mean GPU load, 30G peak GPU memory" in cluster.taskq("show", job).stdout

    assert cluster.client.admin.prune("0s") == 1
    hours = 2 * (ended.ended_at - ended.started_at).total_seconds() / 3600
    [row] = cluster.shell.json("usage")
    assert (row["user"], row["mean_gpu_load"], row["unmeasured_gpu_hours"]) == (ME, 60, 0)
    assert row["allocated_gpu_hours"] == pytest.approx(hours, rel=1e-4)
    assert row["used_gpu_hours"] == pytest.approx(0.6 * hours, rel=1e-4)


@pytest.mark.on_sqlite
def test_measuring_a_job_writes_nothing_to_the_ledger(cluster, node, gate):
    job = cluster.submit(gate.command)
    until(job, state="running")
    with closing(sqlite3.connect(cluster.home / "broker" / "ledger.db")) as ledger:
        before = ledger.execute("PRAGMA data_version").fetchone()
        eventually(lambda: job.info().usage)
        assert ledger.execute("PRAGMA data_version").fetchone() == before


def test_share_counts_as_its_fraction_and_unknown_load_is_not_taken_for_none(cluster):
    node = cluster.add_node(gpus=1)
    with node.gpus.changed(0, unsupported="util"):
        ended = cluster.submit("sleep 0.1", gpus=0.25).wait()
    [row] = cluster.client.usage()
    hours = 0.25 * (ended.ended_at - ended.started_at).total_seconds() / 3600
    assert row.allocated_gpu_hours == row.unmeasured_gpu_hours == pytest.approx(hours, rel=1e-3)
    assert row.mean_gpu_load is None


def test_attempt_is_split_at_midnight():
    attempt = Attempt(key="a", placements=[], gpus=2, dispatched_at=0, started_at=DAY_SECONDS - 10)
    parts = [Consumption(watched_seconds=10, busy_seconds=10), Consumption(watched_seconds=10)]
    assert list(daily_time(attempt, parts, 2 * DAY_SECONDS + 5)) == [
        (0, GpuTime(20, 20, 10)),
        (1, GpuTime(2 * DAY_SECONDS, 2 * DAY_SECONDS, DAY_SECONDS)),
        (2, GpuTime(10, 10, 5)),
    ]


@pytest.mark.on_sqlite
def test_usage_is_summed_by_user_and_period(cluster):
    days = {"2024-01-28": "ann", "2024-01-29": "ann", "2024-02-01": "ann", "2024-02-02": "ben"}
    with closing(sqlite3.connect(cluster.home / "broker" / "ledger.db")) as ledger, ledger:
        for day, user in days.items():
            number = (date.fromisoformat(day) - date(1970, 1, 1)).days
            ledger.execute(
                "INSERT INTO gpu_time VALUES (?, ?, '', '', 36000, 28800, 7200)", (number, user)
            )

    def rows(*arguments, **options):
        found = cluster.client.usage(*arguments, **options)
        return [
            (f"{r.first_day:%m-%d} {r.last_day:%m-%d}", r.user, r.used_gpu_hours) for r in found
        ]

    assert rows("2024-01-29", "2024-02-01") == [("01-29 02-01", "ann", 4)]
    assert rows(date(2024, 1, 1), by="week", user="ann") == [
        ("01-22 01-28", "ann", 2),
        ("01-29 02-04", "ann", 4),
    ]
    assert rows(datetime(2024, 1, 10, tzinfo=UTC), by="month") == [
        ("01-10 01-31", "ann", 4),
        ("02-01 02-29", "ann", 2),
        ("02-01 02-29", "ben", 2),
    ]
    assert rows("7d") == []
    table = cluster.taskq("usage", "--since", "2024-01-01", "--until", "2024-12-31").stdout
    assert table.splitlines() == [
        "GPU-hours from 2024-01-01 to 2024-12-31 (UTC)",
        "USER   ALLOCATED  USED  LOAD  UNMEASURED",
        "ann        30.00  6.00   25%        6.00",
        "ben        10.00  2.00   25%        2.00",
        "total      40.00  8.00   25%        8.00",
    ]
    for bad in ("2024-02-30", "7", "9999999d", "9999-01-01"):
        with pytest.raises(InvalidInput, match="--since"):
            cluster.client.usage(bad)
    with pytest.raises(InvalidInput, match="day, week or month"):
        cluster.client.usage(by="year")


@pytest.mark.on_sqlite
def test_years_of_usage_come_in_pages_that_add_up(cluster):
    rows = [(day, f"user{number}") for day in range(1000) for number in range(7)]
    with closing(sqlite3.connect(cluster.home / "broker" / "ledger.db")) as ledger, ledger:
        ledger.executemany("INSERT INTO gpu_time VALUES (?, ?, '', '', 7200, 3600, 1800)", rows)
    found = cluster.client.usage("1970-01-01")
    assert [(row.allocated_gpu_hours, row.mean_gpu_load) for row in found] == [(2000, 50)] * 7
    assert len(cluster.client.usage("1970-01-01", by="day")) == len(rows)
