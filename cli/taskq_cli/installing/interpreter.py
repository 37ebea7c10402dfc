"""Choosing the Python that the services and every user's `taskq` will run on."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from taskq_cli.installing.ownership import require_roots, require_roots_tree
from taskq_protocol.errors import TaskqError

_NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"
_SYSTEM_FOLDERS = ("/usr/bin", "/usr/local/bin")
_HIDDEN_FROM_BROKER = ("/home", "/root", "/tmp", "/var/tmp")
_NOBODY = 65534

_DESCRIBE = """
import ctypes, hashlib, json, sqlite3, sys, sysconfig, zlib
mapped = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
print(json.dumps([sysconfig.get_config_var("SOABI"), sys.path, sorted(mapped)]))
"""


def choose_interpreter() -> Path:
    """The one behind this process if it is fit, or else the system's of the same version."""
    running = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    system = filter(None, (shutil.which(_NAME, path=folder) for folder in _SYSTEM_FOLDERS))
    faults = []
    for python in dict.fromkeys(Path(each).resolve() for each in (running, *system)):
        try:
            _check(python)
        except TaskqError as fault:
            faults.append(fault.message)
        else:
            return python
    raise TaskqError(
        faults[0],
        f"install {_NAME} from the system's packages, or install taskq with a Python "
        "that only root can change and every user can run",
    )


def _check(python: Path) -> None:
    if any(map(python.is_relative_to, _HIDDEN_FROM_BROKER)):
        raise TaskqError(f"{python} is in a home or temporary folder, which services cannot use")
    if any(map(str.isspace, str(python))):
        raise TaskqError(f"'{python}' has a space in it, so no #! line can name it")
    require_roots(python)
    abi, module_path, libraries = _describe(python)
    if abi != sysconfig.get_config_var("SOABI"):
        raise TaskqError(f"{python} cannot load the libraries of this taskq")
    for folder in module_path:
        require_roots_tree(Path(folder), skip="site-packages")
    for library in filter(os.path.isabs, libraries):
        require_roots(Path(library))


def _describe(python: Path) -> tuple[str, list[str], list[str]]:
    """Asked as nobody: it is not trusted yet, and must work for everyone."""
    try:
        answer = subprocess.run(
            [python, "-I", "-S", "-c", _DESCRIBE],
            capture_output=True,
            cwd="/",
            env={},
            user=_NOBODY,
            group=_NOBODY,
            extra_groups=[],
            check=True,
        )
    except PermissionError:
        raise TaskqError(f"other users cannot run {python}") from None
    except subprocess.CalledProcessError as error:
        last = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TaskqError(f"{python} does not work for other users: {last}") from None
    abi, module_path, libraries = json.loads(answer.stdout)
    return abi, module_path, libraries
