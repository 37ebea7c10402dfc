"""The tree that the file unpacks.

python/    the interpreter, its standard library, and the C libraries that they need
lib/       taskq and its libraries
licences/  those of what came from conda-forge; the others' are in lib/
start.py   what the header runs
"""

import json
import py_compile
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from pathlib import Path

from scripts.one_file import binaries
from scripts.one_file.toolchain import CHECKOUT, CONDA, GLIBC, HERE, BuildError, run

INTERPRETER = "python/bin/python3"

_EXTRAS = "web,volcengine,postgresql"
# Where the version in constraints.txt has no wheel for so old a glibc.
_OLDER = {"pyzmq": "26.4.0"}
_STANDARD_LIBRARY = "lib/python{}.{}".format(*sys.version_info)
_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "config-3*", "ensurepip", "venv", "pydoc_data", "_pyrepl"),
    *("test", "_test*", "_ctypes_test*", "xx*", "_xxtest*"),
    *("tkinter", "_tkinter*", "idlelib", "turtle*", "curses", "_curses*", "readline*"),
)


def fill(top: Path) -> str:
    """Returns taskq's version."""
    _install_wheels(top / "lib", pins=top.with_name("pins.txt"))
    binaries.copy_stripped(Path(sys.executable), top / INTERPRETER)
    _copy_standard_library(top / "python" / _STANDARD_LIBRARY)
    binaries.add_libraries(top, top / "python/lib")
    _compile(top)
    _copy_licences(top / "licences")
    shutil.copyfile(HERE / "start.py", top / "start.py")
    [own] = metadata.distributions(name="taskq-gpu", path=[str(top / "lib")])
    return own.version


def _install_wheels(folder: Path, pins: Path) -> None:
    text = (CHECKOUT / "constraints.txt").read_text()
    versions = {_plain(name): at for name, at in re.findall(r"^(\S+)==(\S+)", text, re.MULTILINE)}
    pins.write_text("".join(f"{name}=={at}\n" for name, at in (versions | _OLDER).items()))
    run(
        *(sys.executable, "-I", "-m", "pip", "install", "--quiet", "--root-user-action=ignore"),
        *("--target", folder, "--no-compile", "--constraint", pins, "--build-constraint", pins),
        *("--only-binary=:all:", "--platform=manylinux2014_x86_64"),
        "--platform=manylinux_{}_{}_x86_64".format(*GLIBC),
        f"{CHECKOUT}[{_EXTRAS}]",
    )
    for library in metadata.distributions(path=[str(folder)]):
        if _plain(library.name) not in {*versions, "taskq-gpu"}:
            raise BuildError(f"constraints.txt does not pin {library.name}")
    # These name the folders of this build.
    shutil.rmtree(folder / "bin")
    for path in [*folder.glob("*.dist-info/RECORD"), *folder.glob("*.dist-info/direct_url.json")]:
        path.unlink()


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _copy_standard_library(target: Path) -> None:
    def copy(source: str, target: str) -> None:
        if source.endswith(".so"):
            binaries.copy_stripped(Path(source), Path(target))
        else:
            shutil.copyfile(source, target)

    shutil.copytree(CONDA / _STANDARD_LIBRARY, target, ignore=_UNUSED, copy_function=copy)


def _compile(top: Path) -> None:
    """Only taskq keeps its source, for tracebacks and the snapshot hook. That halves the files."""
    sources = sorted(top.rglob("*.py"))
    with ProcessPoolExecutor() as pool:
        list(pool.map(_compile_module, sources, [top] * len(sources), chunksize=50))


def _compile_module(source: Path, top: Path) -> None:
    name = source.relative_to(top)
    # Apprise finds its services by listing their source files, and psycopg is under the LGPL.
    is_listed = name.parts[1:3] == ("apprise", "plugins")
    keeps_source = is_listed or name.parts[1].startswith(("taskq", "psycopg"))
    py_compile.compile(
        str(source),
        None if keeps_source else f"{source}c",
        dfile=f"/nonexistent/{name}",
        doraise=True,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,  # times are not kept
    )
    if not keeps_source:
        source.unlink()


def _copy_licences(folder: Path) -> None:
    carried = (HERE / "conda.txt").read_text().partition("\n\n")[0]
    for pin in carried.splitlines()[1:]:
        record = json.loads((CONDA / "conda-meta" / f"{pin.replace('=', '-')}.json").read_text())
        target = folder / record["name"]
        target.mkdir(parents=True)
        (target / "SPDX").write_text(f"{record['license']}\n")
        if (texts := Path(record["extracted_package_dir"], "info/licenses")).exists():
            shutil.copytree(texts, target, dirs_exist_ok=True)
