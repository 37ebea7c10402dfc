"""Other Unix users, and a copy of taskq that they can run wherever the checkout is."""

import importlib.util
import os
import pwd
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.harness.environments import PYTHON, new_environment, required_by
from tests.harness.requirements import require, require_root

ME = pwd.getpwuid(os.geteuid()).pw_name

_PACKAGES = ("taskq", "taskq_agent", "taskq_broker", "taskq_cli", "taskq_protocol")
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


def made_up(name, uid, tools):
    """An account that exists only on the `Machine`s that list it."""
    require_root()
    return Account(name, uid, uid, _public_taskq(tools))


@cache
def _public_taskq(tools):
    candidates = [os.path.realpath(sys.executable), shutil.which(PYTHON, path=_SYSTEM_PATH)]
    python = next(filter(_is_public, filter(None, candidates)), None)
    require(python, f"a {PYTHON} that every user can run")

    venv = tools / "public"
    site = new_environment(venv, required_by("taskq-gpu"), python=python)
    for package in _PACKAGES:
        shutil.copytree(Path(importlib.util.find_spec(package).origin).parent, site / package)
    taskq = venv / "bin" / "taskq"
    taskq.write_text(f"#!{venv}/bin/python\nfrom taskq_cli.main import main\nexit(main())\n")
    taskq.chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", venv], check=True)
    return taskq


def _is_public(python):
    return all(path.stat().st_mode & 0o001 for path in (Path(python), *Path(python).parents))
