"""The Snakemake profile. Set SNAKEMAKE to the program's path to run the real one."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness.shell import TASKQ

EXAMPLE = Path(__file__).parents[2] / "examples/snakemake"


@pytest.fixture(autouse=True)
def taskq_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", str(TASKQ.parent), prepend=os.pathsep)


def call(name, *arguments):
    return subprocess.check_output([EXAMPLE / "profile" / name, *arguments], text=True).strip()


def job_script(path, command, **properties):
    path.write_text(f"#!/bin/sh\n# properties = {json.dumps(properties)}\n{command}\n")
    return path


def test_profile_submits_follows_and_cancels(cluster, gate):
    cluster.add_node(gpus=1)
    script = job_script(
        cluster.work / "it's a job.sh",
        gate.command,
        rule="train",
        wildcards={"sample": "$(a) b"},
        threads=2,
        resources={"gpu": 1, "mem_mb": 100, "runtime": 5, "taskq_extra": "-p 7"},
    )
    first, second = call("submit-job", script), call("submit-job", script)
    job = cluster.client.job(first).info()
    assert (job.name, job.gpus, job.cpus) == ("train sample=$(a) b", 1, 2)
    assert (job.mem_mib, job.time_limit_seconds, job.priority) == (100, 300, 7)
    assert call("job-status", second) == "running"

    call("cancel-jobs", second)
    gate.open()
    cluster.client.wait([first, second])
    assert [call("job-status", id) for id in (first, second)] == ["success", "failed"]


@pytest.mark.skipif("SNAKEMAKE" not in os.environ, reason="optional: set SNAKEMAKE to its path")
@pytest.mark.timeout(400)
def test_real_snakemake_runs_the_example(cluster):
    cluster.add_node(gpus=2)
    folder = shutil.copytree(EXAMPLE, cluster.work / "workflow")
    subprocess.run([os.environ["SNAKEMAKE"], "--profile", "profile"], cwd=folder, check=True)

    jobs = {job.name: job for job in cluster.client.jobs()}
    assert {name: (job.state, job.gpus, job.mem_mib) for name, job in jobs.items()} == {
        "prepare": ("succeeded", 0, None),
        "train seed=1": ("succeeded", 1, 2000),
        "train seed=2": ("succeeded", 1, 2000),
        "report": ("succeeded", 0, None),
    }
    assert (folder / "results/report.txt").read_text().splitlines() == [
        f"seed {seed}: 1000 rows on GPU {jobs[f'train seed={seed}'].gpu_indices[0]}"
        for seed in (1, 2)
    ]
