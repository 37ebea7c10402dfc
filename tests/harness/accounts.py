"""Other Unix users, and a copy of taskq that they can run wherever the checkout is."""

import importlib.metadata
import importlib.util
import os
import pwd
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from tests.harness.requirements import require, require_root

ME = pwd.getpwuid(os.geteuid()).pw_name

_PACKAGES = ("taskq", "taskq_agent", "taskq_broker", "taskq_cli", "taskq_protocol")
_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    taskq: Path

    @property
    def env(self):
        names = {"USER": self.name, "LOGNAME": self.name, "HOME": "/nonexistent"}
        return names | {"PATH": _SYSTEM_PATH, "SHELL": "/bin/sh", "PYTHONPATH": None}


def ordinary(name, tools):
    """An account that every Linux has. Tests leave nothing of theirs in its home."""
    require_root()
    require(name in [entry.pw_name for entry in pwd.getpwall()], f"the user {name}")
    entry = pwd.getpwnam(name)
    return Account(name, entry.pw_uid, entry.pw_gid, _public_taskq(tools))


@cache
def _public_taskq(tools):
    candidates = [os.path.realpath(sys.executable), shutil.which(_PYTHON, path=_SYSTEM_PATH)]
    python = next(filter(_is_public, filter(None, candidates)), None)
    require(python, f"a {_PYTHON} that every user can run")

    venv = tools / "public"
    site = venv / "lib" / _PYTHON / "site-packages"
    subprocess.run([python, "-m", "venv", "--without-pip", venv], check=True)
    for package in _PACKAGES:
        shutil.copytree(Path(importlib.util.find_spec(package).origin).parent, site / package)
    for file in _files_needed_by("taskq-gpu"):
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file.locate(), site / file)
    taskq = venv / "bin" / "taskq"
    taskq.write_text(f"#!{venv}/bin/python\nfrom taskq_cli.main import main\nexit(main())\n")
    taskq.chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", venv], check=True)
    return taskq


def _is_public(python):
    return all(path.stat().st_mode & 0o001 for path in (Path(python), *Path(python).parents))


def _files_needed_by(distribution):
    for requirement in map(Requirement, importlib.metadata.requires(distribution) or []):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            files = importlib.metadata.files(requirement.name)
            yield from (file for file in files if ".." not in file.parts and file.locate().exists())
            yield from _files_needed_by(requirement.name)
