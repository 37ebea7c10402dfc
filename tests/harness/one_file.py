"""The executable that scripts/build makes."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.harness.requirements import require

_BUILD = Path(__file__).parents[2] / "scripts" / "build"


def provide(tools, shared):
    """A copy of the one in $ONE_FILE_TEST_PATH, or of one that is built once, in `shared`."""
    source = Path(os.environ.get("ONE_FILE_TEST_PATH") or _built(shared))
    (tools / "built").mkdir(mode=0o755)
    return Path(shutil.copy(source, tools / "built" / "taskq"))


def _built(folder):
    require(shutil.which("micromamba") and os.uname().machine == "x86_64", "micromamba on x86-64")
    with (folder / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "taskq").exists():
            subprocess.run([_BUILD, folder / "taskq"], check=True)
    return folder / "taskq"


def as_another_version(executable, target):
    """The same code, which unpacks under another name."""
    data = executable.read_bytes()
    name = re.search(rb"\d\.\d[\w.]*-[0-9a-f]{12}\0", data)[0]
    target.write_bytes(data.replace(name, name[:-13] + b"0" * 12 + b"\0", 1))
    target.chmod(0o755)
    return target


def trees_in(place):
    """Not one that has been renamed to a draft, and is being deleted in the background."""
    return {path.parent for path in place.glob("[!.]*/RELEASE")}
