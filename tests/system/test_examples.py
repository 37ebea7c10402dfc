"""The examples do what their READMEs say."""

import os
import re
import subprocess
from pathlib import Path

from tests.harness.shell import TASKQ

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_pipeline_trains_a_good_model(personal, monkeypatch):
    monkeypatch.setenv("PATH", str(TASKQ.parent), prepend=os.pathsep)
    last = subprocess.check_output([EXAMPLES / "pipeline/submit.sh", "moons"], text=True).strip()
    personal.taskq("wait", last)
    report = personal.taskq("logs", last).stdout
    assert report.count("validation accuracy") == 3
    assert float(re.search(r"test accuracy ([\d.]+)%", report)[1]) > 95
    assert [job.state for job in personal.client.jobs()] == ["succeeded"] * 5
