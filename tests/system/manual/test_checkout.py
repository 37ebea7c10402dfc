"""`scripts/setup`, on machines that lack what it would rather use."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
TOOLS = ("cat", "cksum", "dirname", "env", "flock", "mkdir", "readlink", "rm", "tee")


@pytest.fixture
def set_up(tmp_path):
    """With only `programs`, each given as shell text, beside the base system's."""
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/setup", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path / name)
    (path := tmp_path / "bin").mkdir()
    for tool in TOOLS:
        (path / tool).symlink_to(shutil.which(tool))

    def run(programs, **variables):
        for name, text in programs.items():
            (path / name).write_text(f"#!/bin/sh\n{text}\n")
            (path / name).chmod(0o755)
        env = {"PATH": str(path), **variables}
        return subprocess.run(
            [tmp_path / "scripts/setup"], env=env, capture_output=True, text=True, check=False
        )

    return run


def test_machine_with_only_an_old_python_is_told_what_would_do(set_up):
    result = set_up({"python3": "exit 1"})
    assert (result.returncode, result.stdout) == (1, "")
    assert "Python 3.11 or newer" in result.stderr
    assert "conda or uv" in result.stderr


@pytest.mark.parametrize("tool", ["micromamba", "mamba", "conda", "uv"])
def test_package_manager_is_asked_for_a_python_and_its_failure_is_ours(set_up, tool):
    result = set_up({"python3": "exit 1", tool: 'echo "asked: $*"; exit 7'})
    assert (result.returncode, result.stdout) == (7, "")
    assert "python" in result.stderr.partition("asked: ")[2]


def test_no_other_python_is_used_than_the_one_that_is_named(set_up):
    result = set_up({"old": "exit 1", "conda": "exit 7"}, PYTHON="old")
    assert result.returncode == 1
    assert "old is not Python 3.11 or newer" in result.stderr
