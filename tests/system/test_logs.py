"""Logs pass through no daemon, and come back as they were written."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness import eventually, processes, until
from tests.harness.requirements import require_root

GIB, MIB = 1 << 30, 1 << 20


def own_processes():
    """The daemons and their helpers: keepers, probes and log readers."""
    found = []
    for process in processes.descendants():
        with suppress(psutil.NoSuchProcess):
            if process.name().startswith("taskq-"):
                found.append(process)
    return found


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("fresh_starts")
def test_gigabyte_log_costs_the_daemons_nothing(cluster, node, gate):
    job = cluster.submit(f"yes {'x' * 127} | head -c {GIB}; echo last; {gate.wait}; echo goodbye")
    gate.reached()
    assert cluster.taskq("logs", "--tail", 2, job.id).stdout == "x" * 127 + "\nlast\n"
    follower = cluster.shell.start("logs", "-f", "--tail", 1, job.id)
    assert follower.stdout.readline() == b"last\n"

    watched = own_processes()
    assert {"taskq-broker", "taskq-keeper", "taskq-reader"} <= {p.name() for p in watched}
    assert sum(process.io_counters().read_chars for process in watched) < 64 * MIB
    whole = cluster.shell.start("logs", job.id).stdout
    assert sum(map(len, iter(lambda: whole.read(MIB), b""))) == GIB + len("last\n")
    assert max(map(peak_memory, watched)) < 100 * MIB

    gate.open()
    assert (follower.stdout.read(), follower.wait()) == (b"goodbye\n", 0)


def test_log_is_the_bytes_as_written(cluster, node):
    data = bytes(range(256)) * 10_000
    (cluster.work / "data").write_bytes(data)
    job = cluster.submit(["cat", "data"])
    assert Path(job.wait().log_path).read_bytes() == data
    assert os.fsencode(cluster.taskq("logs", job.id).stdout) == data


def test_tail_counts_lines(cluster, node):
    job = cluster.submit(r"printf 'a\nb\nunfinished'")
    job.wait()
    tails = [job.logs(tail=count) for count in (0, 1, 2, 99)]
    assert tails == ["", "unfinished", "b\nunfinished", "a\nb\nunfinished"]


def test_following_starts_before_the_job_and_outlasts_a_broker_crash(cluster, node, gate):
    job = cluster.submit(f"echo one; {gate.wait}; echo two", hold=True)
    follower = cluster.shell.start("logs", "-f", job.id)
    cluster.client.release([job.id])
    assert follower.stdout.readline() == b"one\n"
    cluster.broker.kill()
    gate.open()
    cluster.broker.start()
    assert (follower.communicate()[0], follower.returncode) == (b"two\n", 0)


def test_output_path_is_filled_in_and_its_folders_are_made(cluster, node):
    job = cluster.submit("echo hi", name="greet", output="out/{name}/{id}.log")
    path = cluster.work / "out" / "greet" / f"{job.id}.log"
    assert job.wait().log_path == str(path)
    assert path.read_text() == job.logs() == "hi\n"


def test_output_is_appended_to_and_each_job_has_its_own_part(cluster, node):
    path = cluster.work / "all.log"
    path.write_text("earlier\n")
    first = cluster.submit("echo first", output="all.log")
    second = cluster.submit("echo second", output="all.log", after=[first])
    until(second, state="succeeded")
    assert path.read_text() == "earlier\nfirst\nsecond\n"
    assert (first.logs(), second.logs()) == ("first\n", "second\n")


def test_log_dir_says_where_logs_go(cluster, sandbox):
    folder = sandbox.folder("scratch")
    cluster.add_node(log_dir=str(folder))
    assert Path(cluster.submit("true").wait().log_path).is_relative_to(folder)


def test_deleted_log_is_a_clear_error(cluster, node):
    info = cluster.submit("echo hi").wait()
    os.remove(info.log_path)
    result = cluster.taskq("logs", info.id, check=False)
    assert result.returncode == 1
    assert info.log_path in result.stderr


@pytest.mark.parametrize("clear", [shutil.rmtree, lambda logs: logs.rename(f"{logs}.old")])
def test_clearing_the_log_folder_harms_no_later_job(cluster, node, clear):
    first = cluster.submit("echo first")
    first.wait()
    assert first.logs() == "first\n"  # which leaves a keeper and a reader with the folder open
    clear(node.home / "logs")
    second = cluster.submit("echo second")
    info = second.wait()
    assert (info.state, info.attempt) == ("succeeded", 1)
    assert Path(info.log_path).read_text() == second.logs() == "second\n"


def test_log_too_large_to_copy_is_read_from_its_file_while_that_is_the_same(cluster, node, gate):
    job = cluster.submit(f"head -c {65 * MIB} /dev/zero; echo; {gate.wait}; echo end", output="big")
    gate.reached()
    eventually(lambda: not list(node.home.rglob("1.1.log")))
    gate.open()
    job.wait()
    assert job.logs(tail=1) == "end\n"
    with open("big", "r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"new\n")
    assert "no longer holds this job's output" in cluster.taskq("logs", 1, check=False).stderr


def test_job_writes_on_when_its_keeper_or_its_copier_is_killed(cluster, node, sandbox):
    first, second = sandbox.gate(), sandbox.gate()
    job = cluster.submit(f"echo one; {first.wait}; echo two; {second.wait}; echo three")
    keeper = first.reached().parent()
    eventually(lambda: job.logs() == "one\n")
    processes.end(*eventually(lambda: processes.descendants("log-copier", of=keeper)))
    first.open()
    eventually(lambda: job.logs() == "one\ntwo\n")
    processes.end(keeper)
    second.open()
    job.wait()
    assert job.logs() == "one\ntwo\nthree\n"


def test_outsider_that_holds_the_jobs_output_does_not_hold_the_job(cluster, node, gate):
    job = cluster.submit(f"{gate.wait}; echo last", grace="0.2s")
    with open(f"/proc/{gate.reached().pid}/fd/1", "wb"):
        gate.open()
        assert (job.wait().state, job.logs()) == ("succeeded", "last\n")


@pytest.mark.parametrize("pause", [0, 0.2], ids=["short job", "longer job"])
def test_output_that_finds_no_room_fails_the_job(cluster, node, sandbox, pause):
    require_root()
    disk = sandbox.folder("small")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk], check=True)
    sandbox.cleanups.callback(subprocess.run, ["umount", "-l", disk])
    job = cluster.submit(f"sleep {pause}; head -c 9000 /dev/zero", output=disk / "out")
    assert (job.wait().state, job.info().reason) == ("failed", "log")
    assert "No space left" in job.info().message
