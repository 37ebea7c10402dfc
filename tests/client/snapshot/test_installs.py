"""A project that is installed editable imports frozen in the job, and live everywhere else."""

import shutil
import subprocess
from importlib.util import find_spec

import pytest

from tests.client.snapshot.projects import PYTHON, commit, write
from tests.harness.requirements import require
from tests.harness.shared import cluster, node, own_work, sandbox

__all__ = ["cluster", "node", "own_work", "sandbox"]

PATH_FILE = "{source}"
IMPORT_HOOK = (
    "import sys, importlib.util as util; sys.meta_path.append(type('Finder', (), {{'find_spec': "
    "staticmethod(lambda name, *_, locate=util.spec_from_file_location: "
    "locate(name, '{source}/model/__init__.py') if name == 'model' else None)}}))"
)
PROJECT = """
[project]
name = "model"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import pathlib, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    name = "model-1-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("model.pth", str(pathlib.Path(__file__).resolve().parent / "src"))
        info = "model-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: model\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
VERSION = "import model; print(model.VERSION)"


def edit(project):
    write(project, {"src/model/__init__.py": "VERSION = 'edited later'"})


def delete(project):
    shutil.rmtree(project / "src")


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("change", [edit, delete])
@pytest.mark.parametrize("editable", [PATH_FILE, IMPORT_HOOK], ids=["path", "hook"])
def test_editable_package_imports_from_the_copy(project, run, editable, change):
    output(PYTHON, "-m", "venv", "--without-pip", "data/venv")
    (site,) = project.glob("data/venv/lib/*/site-packages")
    write(site, {"model.pth": editable.format(source=project / "src")})
    write(site, {"sitecustomize.py": "print('their own hook')"})
    python = project / "data/venv/bin/python"
    job = run([python, "-c", VERSION], lambda: change(project))
    assert job.logs().splitlines()[-1] == "as submitted"
    assert job.logs().startswith(output(python, "-c", ""))


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_installing_in_a_job_leaves_the_real_environment_on_the_real_tree(
    sandbox, project, run, installer
):
    files = {"pyproject.toml": PROJECT, "backend.py": BACKEND, "version.py": VERSION}
    commit(project, files | {".gitignore": ".venv\n__pycache__\n"})
    if installer == "uv":
        require(shutil.which("uv"), "uv")
        command = ["uv", "run", "--offline", "--python", PYTHON, "python", "version.py"]
    else:
        require(find_spec("ensurepip"), "Python's ensurepip")
        output(PYTHON, "-m", "venv", ".venv")
        command = "source .venv/bin/activate; pip install --no-index -e . && python version.py"
    job = run(command, lambda: edit(project), env={"UV_CACHE_DIR": sandbox.work / "uv"})
    assert job.logs().splitlines()[-1] == "as submitted"
    assert output(".venv/bin/python", "version.py") == "edited later\n"
    (site,) = project.glob(".venv/lib/*/site-packages")
    assert (site / "model.pth").read_text() == str(project / "src")
    assert ".taskq" not in (site / "model-1.dist-info/direct_url.json").read_text()
