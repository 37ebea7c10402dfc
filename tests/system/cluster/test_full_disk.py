"""A full disk under the ledger."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from taskq_protocol.errors import Refused
from taskq_protocol.messages.requests import Cancel
from taskq_protocol.wire.frames import Call
from tests.harness import eventually, processes, until
from tests.harness.cluster import Cluster
from tests.harness.machines import Machine
from tests.harness.personal import PersonalServer
from tests.harness.shell import Shell
from tests.harness.wire import Wire
from tests.system.cluster.refusals import refused

pytestmark = pytest.mark.on_sqlite

GREEDY = """
import sys, time
file = open(sys.argv[1], "wb", buffering=0)
while True:
    try:
        file.write(bytes(4096))
    except OSError:
        time.sleep(0.001)
"""


def on_a_small_disk(sandbox):
    machine, cluster = Machine(sandbox), Cluster(sandbox, start=False)
    machine.mount_disk(cluster.home / "broker")
    cluster.shell.machine = machine
    cluster.broker.start()
    return machine, cluster


@contextmanager
def kept_full(machine, folder):
    """By a program that takes whatever comes free."""
    filler = machine.path(folder) / "filler"
    with subprocess.Popen([sys.executable, "-c", GREEDY, filler]) as process:
        try:
            eventually(lambda: not os.statvfs(filler.parent).f_bavail)
            yield
        finally:
            process.kill()
    filler.unlink()


def test_full_disk_refuses_submits_harms_no_job_and_passes(sandbox):
    machine, cluster = on_a_small_disk(sandbox)
    cluster.add_node()
    during, after = sandbox.gate(), sandbox.gate()
    ends_during, ends_after = cluster.submit(during.command), cluster.submit(after.command)
    follower = cluster.submit("echo ran >>ran", after_any=ends_during)
    until(ends_during, state="running")
    until(ends_after, state="running")

    with machine.full(cluster.home / "broker"):
        for _ in range(2):
            error = refused(cluster.shell, "submit", "touch", "refused")
            assert "disk is full" in error
            assert "nothing was changed" in error
        assert "room for a second copy" in refused(cluster.shell, "backup", "copy.db")
        during.open(exit_code=3)
        assert ends_during.wait().exit_code == 3
        assert follower.info().message == "no job starts: the broker's disk is full"
        assert "disk is full" in cluster.client.nodes()[0].message

    assert follower.wait().state == cluster.submit("true").wait().state == "succeeded"
    after.open(exit_code=4)
    assert (ends_after.wait().exit_code, len(after.arrivals)) == (4, 1)
    assert [path.name for path in cluster.work.iterdir()] == ["ran"]
    assert (cluster.work / "ran").read_text() == "ran\n"
    assert len(cluster.client.jobs(all=True)) == 4
    assert cluster.broker.log.count("disk is full") == 1
    assert cluster.broker.log.count("has room again") == 1


def test_commands_work_on_a_disk_that_is_kept_full_and_after_restarts(sandbox, gate):
    machine, cluster = on_a_small_disk(sandbox)
    cluster.add_node()
    running = cluster.submit(f"echo hello; {gate.command}")
    array = cluster.submit("true", array="1-3000", hold=True)
    held = [cluster.submit("true", hold=True) for _ in range(200)]
    process = gate.reached()

    with kept_full(machine, cluster.home / "broker"):
        for job in held:  # more commits than the write-ahead log holds
            job.cancel()
        for end in (cluster.broker.stop, cluster.broker.kill, cluster.broker.stop):
            end()
            cluster.broker.start()
        assert "disk is full" in refused(cluster.shell, "submit", "true")
        assert running.logs() == "hello\n"
        assert cluster.client.cancel([array, running]).count == 3001
        assert running.wait().state == "cancelled"
        assert not processes.alive(process)
        assert cluster.client.admin.prune("0s") == 3201
        assert cluster.client.jobs(all=True) == []

    assert eventually(lambda: try_to_submit(cluster)).wait().state == "succeeded"


def try_to_submit(cluster):
    with suppress(Refused):
        return cluster.submit("true")


def test_reserve_that_is_used_up_stops_all_changes_until_there_is_room(sandbox):
    machine, cluster = on_a_small_disk(sandbox)
    cluster.add_node()
    array = cluster.submit("true", array="1-20000", hold=True)
    folder = cluster.home / "broker"
    os.truncate(machine.path(folder / "reserve"), 0)
    with kept_full(machine, folder):
        error = refused(cluster.shell, "cancel", array.id)
        assert "disk is full" in error
        left = cluster.client.ping().pending  # so large a request is committed in steps
        assert "only in part" in error or ("nothing was changed" in error and left == 20000)
    eventually(lambda: try_to_submit(cluster))
    assert array.cancel().count == left > 0


def test_repeat_of_a_request_that_was_cut_short_is_not_told_that_nothing_changed(sandbox):
    machine, cluster = on_a_small_disk(sandbox)
    array = cluster.submit("true", array="1-20000", hold=True, wait_for_node=True)
    folder, wire = cluster.home / "broker", Wire(sandbox, cluster.home / "broker.sock")
    os.truncate(machine.path(folder / "reserve"), 0)
    said = []
    with kept_full(machine, folder):
        for _ in range(2):
            wire.send(Call("large", Cancel(ids=[array.id])))
            said.append(wire.receive().refusal.message)
    assert "disk is full" in said[0]
    assert said[1] == said[0]


def test_broker_starts_on_a_disk_that_has_no_files_left(sandbox):
    machine, cluster = on_a_small_disk(sandbox)
    job, folder = cluster.submit("true", wait_for_node=True), cluster.home / "broker"
    cluster.broker.stop()
    machine.run("mount", "-o", "remount,nr_inodes=40", folder)
    with suppress(OSError):
        for number in range(40):
            machine.path(folder / f"file{number}").touch()
    cluster.broker.start()
    assert job.cancel().count == 1


def test_personal_server_restarts_on_its_full_disk_and_prune_frees_it(sandbox, gate):
    machine, personal = Machine(sandbox), PersonalServer(sandbox)
    config = (personal.home / "config.toml").read_text()
    machine.mount_disk(personal.home, size="64m")
    machine.path(personal.home / "config.toml").write_text(config)
    shell = Shell(sandbox, personal.home)
    shell.machine = machine
    noisy = shell.submit("-c", "head -c 12000000 /dev/zero")
    running = shell.submit("-c", f"echo hello; {gate.command}")
    shell.taskq("wait", noisy)
    process = gate.reached()

    with machine.full(personal.home):
        assert "disk is full" in refused(shell, "submit", "true")
        shell.taskq("server", "stop")
        with suppress(OSError), machine.path(personal.home / "more").open("wb", 0) as file:
            while True:
                file.write(bytes(4096))
        assert [job["id"] for job in shell.json("list")] == [noisy, running]
        assert shell.taskq("logs", running).stdout == "hello\n"
        shell.taskq("cancel", running)
        eventually(lambda: not processes.alive(process))
        shell.taskq("wait", running, check=False)
        shell.taskq("server", "stop")
        assert shell.json("prune", "--older-than", "0s") == {"jobs": 2}
        eventually(lambda: not list(machine.path(personal.home).glob("logs/*/*")))
        eventually(lambda: shell.taskq("run", "true", check=False).returncode == 0)
    shell.taskq("server", "stop")
