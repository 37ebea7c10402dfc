"""Logs go straight to a file, and come back as they were written."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness import processes, until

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
