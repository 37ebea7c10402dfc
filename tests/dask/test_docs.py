"""The examples in the pages on Python and Dask run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.gpus import SimulatedGpus
from tests.harness.personal import PersonalServer

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["python.md", "dask.md"])
def test_examples(sandbox, monkeypatch, page):
    PersonalServer(sandbox, gpus=SimulatedGpus(sandbox, 2)).taskq("server", "start")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    examples = re.findall(r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)
    assert examples
    Path("examples.py").write_text("\n".join(examples))
    done = subprocess.run([sys.executable, "examples.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
