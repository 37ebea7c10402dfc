"""One program on every task manager, each of which starts the personal server that it needs."""

from pathlib import Path

import pytest

import taskq
from taskq import Refused, SlurmTaskManager, TaskStatus, VolcengineMLTaskManager
from tests.harness.docs import examples

SAMPLES = Path(__file__).with_name("samples")


def two_tasks(manager):
    script = Path("second task.sh")
    script.write_bytes(b"#!/bin/sh\r\ncat data data > out\r\n")
    first = manager.submit(name="first", entrypoint_path="echo one > data")
    second = manager.submit("second", script.name, dependencies={"afterok": first})
    assert manager.wait(second) == TaskStatus.COMPLETED
    assert manager.wait_all() == {first: TaskStatus.COMPLETED, second: TaskStatus.COMPLETED}
    assert Path("out").read_text() == "one\none\n"
    Path("out").unlink()
    return manager.query(second)


def test_local(personal, monkeypatch):
    monkeypatch.setenv("HOME", str(personal.home))
    with taskq.LocalTaskManager() as manager:
        assert two_tasks(manager)["remote_id"] is None


def test_slurm_in_both_spellings(slurm, personal):
    for sample in ("slurm-cli.yaml", "pyslurm.yaml"):
        with SlurmTaskManager(SAMPLES / sample, **slurm.options) as manager:
            job = slurm.show(two_tasks(manager)["remote_id"])
            assert (job["Partition"], job["TresPerNode"][-5:]) == ("gpu", "gpu:1")
    assert SlurmTaskManager(SAMPLES / sample, **slurm.options).relay == manager.relay
    assert [relay.shared for relay in personal.client.relays.list()] == [False, False]

    with pytest.raises(Refused, match="did you mean 'partition'"):
        SlurmTaskManager({"partiton": "gpu"})
    Path("slurm.yaml").write_text("partition: cpu\npoll_interval: 0.2s\n")
    exec(examples("python.md", "On another scheduler"), {})


def test_slurm_takes_a_script_as_it_was_submitted_and_closing_cancels(slurm, personal, gate):
    script = Path("reused.sh")
    with SlurmTaskManager(None, **slurm.options) as manager:
        script.write_text(f"#SBATCH --comment=kept\n{gate.command}\n")
        switches = {"kill_on_invalid_dependency": True, "wait_all_nodes": True}
        switches |= {"resource_sharing": "no", "kill_on_node_fail": False}
        task = manager.submit("long", script, time_limit=7, hold=True, **switches)
        script.unlink()
        manager.client.release(task)
        gate.reached()
        manager.wait(task, waiting_status=[TaskStatus.PENDING])
        job = slurm.show(manager.query(task)["remote_id"])
        assert (job["Comment"], job["TimeLimit"]) == ("kept", "00:07:00")
        assert (job["KillOInInvalidDependent"], job["OverSubscribe"]) == ("Yes", "NO")
    assert manager.wait(task) == TaskStatus.CANCELLED


def test_grid_engine(gridengine, personal):
    calls = gridengine.spy("qsub")
    with taskq.GridEngineTaskManager(SAMPLES / "gridengine.yaml", **gridengine.options) as manager:
        assert two_tasks(manager)["remote_id"]
        _, options = manager._job("true", {"project": "theirs"})
        assert ("project" in options, options["option"]["project"]) == (False, "theirs")
    assert "-q q_gpu" in calls()[-1]


def test_volcengine(volcengine, personal):
    config = Path("volcengine.yaml")
    config.write_text((SAMPLES / config.name).read_text() + "Bucket: scripts\n")
    with VolcengineMLTaskManager(config, **volcengine.options) as manager:
        assert two_tasks(manager)["State"] == "Success"

        script = Path("private.py")
        script.write_text("print('a secret')")
        task = manager.submit("third", script, image_id="img.test/b:2", hold=True)
        script.unlink()
        manager.client.release(task)
        assert "".join(manager.client.job(task).follow()) == "a secret\n"
        details = manager.query(task)
    assert "secret" not in str(details)
    assert volcengine.show(details["remote_id"])["RuntimeConfig"]["Image"]["Url"] == "img.test/b:2"
