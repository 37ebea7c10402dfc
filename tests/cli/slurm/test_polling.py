"""squeue and sacct on a real broker, with taskq's ordinary jobs."""

import math
import sys
from contextlib import closing

import pytest

from taskq_broker.ledger.opening import open_database
from taskq_broker.ledger.store import Ledger
from taskq_cli.slurm import entry
from taskq_protocol.messages.surveys import SurveyJobs
from tests.harness import until
from tests.harness.accounts import ME


@pytest.fixture
def say(cluster, monkeypatch, capsys):
    """Runs a command in this process, and gives its lines."""
    monkeypatch.setenv("TASKQ_HOME", str(cluster.home))
    monkeypatch.setattr(sys, "argv", sys.argv)

    def say(line, code=0):
        status, (out, err) = entry.run(line.split()), capsys.readouterr()
        assert (status, bool(err)) == (code, bool(code)), err
        return (err if code else out).splitlines()

    return say


def test_ordinary_jobs_are_listed_from_their_start_to_their_end(cluster, node, say):
    flaky = cluster.submit("exit 3", name="flaky", retries=1, retry_delay="0s")
    flaky.wait()
    until(cluster.submit(["sleep", "999"], name="runs", time="90m"), state="running")
    cluster.submit("true", name="next", after="2")
    cluster.submit(["true", "{lr}"], name="lr{lr}", sweep="lr=1,2,3", hold=True)

    assert say("squeue -h -o %i|%P|%j|%t|%l|%R|%E") == [
        "3|all|next|PD|UNLIMITED|(Dependency)|afterok:2(unfulfilled)",
        "4_[0-2]|all|lr{lr}|PD|UNLIMITED|(JobHeldUser)|(null)",
        "2|all|runs|R|1:30:00|node1|(null)",
    ]
    assert say("squeue -h --me -t all -n flaky,lr2 -o %i|%j|%T") == [
        "1|flaky|FAILED",
        "4_[1]|lr2|PENDING",
    ]
    assert say("squeue -hr -j 4 -o %i") == ["4_0", "4_1", "4_2"]
    assert say("squeue -h -j 4_0,4_2,99 -o %i") == ["4_[0,2]"]
    assert say("squeue -h -j 1") == say("squeue -h -j 98,99") == say("sacct -n -j 99") == []
    assert say("squeue -j 99", code=1) == ["slurm_load_jobs error: Invalid job id specified"]

    brief = "sacct -nP -o JobID,State,ExitCode"
    assert say(f"{brief} -j 1") == ["1|FAILED|3:0", "1.batch|FAILED|3:0"]
    assert say(f"{brief} -XD -j 1") == ["1|FAILED|3:0"] * 2
    assert say(f"{brief} -j 1.batch,2.0,4_1") == ["1.batch|FAILED|3:0", "4_1|PENDING|0:0"]
    assert say(f"{brief} -X -S now-1day -M all --name runs") == ["2|RUNNING|0:0"]
    assert say("sacct -u no-such-user", code=1) == ["sacct: error: Invalid user id: no-such-user"]
    assert "not supported" in say("squeue --json", code=1)[0]
    assert say("sinfo -s")[1].split() == ["all*", "up", "infinite", "1/0/0/1", "node1"]
    for options in ("", "-l", "-N", "-Nl", "-o %all"):
        assert "node1" in say(f"sinfo {options}")[-1]
    assert say("sinfo -T") == ["No reservations in the system"]
    cluster.client.book("node1", from_="1d", until="3d", maintenance=True)
    heading, booked = (line.split() for line in say("sinfo -T"))
    assert heading == ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]
    assert (booked[:2], booked[-1]) == (["booking_1", "INACTIVE"], "node1")
    cluster.client.admin.drain("node1", why="new fans")
    assert say("sinfo -Rh")[0].split() == ["new", "fans", ME, "Unknown", "node1"]
    assert "JobState=FAILED" in say("scontrol -o show job 1")[0].split()


def test_a_large_array_is_a_few_entries_and_any_number_of_ids_give_each_task_once(cluster, say):
    cluster.submit("true", array="0-4199", hold=True, wait_for_node=True)
    cluster.client.cancel("1_10-11")
    assert sum(len(page.found) for page in cluster.client.survey(SurveyJobs())) < 10
    expected = ["1_10|CANCELLED", "1_11|CANCELLED", "1_[0-9,12-4199]|PENDING"]
    assert say("sacct -nP -o JobID,State -j 1") == expected
    assert say("sacct -nP -o JobID,State -j 1_[0-1099],1") == expected
    cluster.client.update("1_20-21", time="5m")
    cluster.client.update("1_4100", time="5m")
    assert say("squeue -h -o %i|%l") == [
        "1_[0-9,12-19,22-4099,4101-4199]|UNLIMITED",
        "1_[20-21,4100]|5:00",
    ]


def test_a_client_that_looks_for_its_accounts_is_told_of_none(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv)
    for line, code in {
        "sacctmgr -n -s list user ada format=account%256": 0,
        "sshare -U --format Account%256 --noheader": 0,
        "sacctmgr -n add account lab": 1,
        "sacctmgr -n show qos": 1,
        "sshare": 1,
    }.items():
        status, (out, err) = entry.run(line.split()), capsys.readouterr()
        assert (status, out, "taskq has no associations" in err) == (code, "", True)


def test_a_survey_costs_the_same_however_many_jobs_ended_before_its_span(tmp_path):
    with closing(open_database(tmp_path / "ledger.db")) as db:
        db.execute("""
            WITH RECURSIVE ids (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM ids LIMIT 100000)
            INSERT INTO submissions (number, live, ended_at, pending, running, succeeded, failed,
                cancelled, started, never_started, user, submitted_at, environment, template)
            SELECT n, n = 5, nullif(n, 5), 0, 0, 0, 0, 0, 0, 0, 'u', 0, '', '' FROM ids
        """)
        steps = []
        db.set_progress_handler(lambda: steps.append(None), 1)
        for since, numbers in ((99_999, [5, 99_999, 100_000]), (math.inf, [5])):
            assert [row[0] for row in Ledger(db, tmp_path).active(0, since, [], 100)] == numbers
        assert len(steps) < 2000
