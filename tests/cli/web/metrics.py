"""Holding /metrics to Prometheus' own checker, and to the manual."""

import re
import shutil
import subprocess
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.harness.requirements import require

MANUAL = (Path(__file__).parents[3] / "docs" / "web.md").read_text()


def promtool(*arguments, input=None):
    require(shutil.which("promtool"), "promtool")
    command = ["promtool", "check", *arguments]
    done = subprocess.run(command, input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def served(site):
    """The names of its metrics, once promtool has accepted them."""
    metrics = site.get("/metrics").text
    promtool("metrics", input=metrics)
    return {family.name for family in text_string_to_metric_families(metrics)}


DOCUMENTED = set(re.findall(r"`(taskq_\w+)", MANUAL))
OF_HEADS = {"taskq_head_up", "taskq_head_leader", "taskq_term"}
