"""New virtual environments, filled from this one so that tests need no package index."""

import importlib.metadata
import shutil
import subprocess
import sys

from packaging.requirements import Requirement

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"


def new_environment(folder, distributions=(), *, python=sys.executable):
    """Makes one that has `distributions` and what they require, and returns its site-packages."""
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    site = folder / "lib" / PYTHON / "site-packages"
    for name in _with_requirements(distributions):
        for file in importlib.metadata.files(name):
            if ".." not in file.parts and file.locate().exists():
                (site / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file.locate(), site / file)
    return site


def required_by(distribution):
    requirements = map(Requirement, importlib.metadata.requires(distribution) or [])
    return [r.name for r in requirements if not r.marker or r.marker.evaluate({"extra": ""})]


def _with_requirements(names):
    return set(names).union(*(_with_requirements(required_by(name)) for name in names))
