"""What compiled files need from the machine. It must be glibc alone, and no newer than promised."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from scripts.one_file.toolchain import CONDA, GLIBC, BuildError, run

_OF_GLIBC = re.compile(r"(lib(c|m|dl|rt|util|pthread|resolv)|ld-linux-x86-64)\.so\.\d")


class Binary(NamedTuple):
    path: Path
    libraries: list[str]  # beyond glibc's
    glibc_versions: set[str]
    folders: list[str]  # its RPATH, which comes before LD_LIBRARY_PATH
    has_runpath: bool  # which comes after it, and turns every RPATH off

    @classmethod
    def read(cls, path: Path) -> "Binary":
        text = run(_tool("objdump"), "--private-headers", path).decode()

        def entries(tag: str) -> list[str]:
            return re.findall(rf"^ +{tag} +(.*)", text, re.MULTILINE)

        return cls(
            path,
            [name for name in entries("NEEDED") if not _OF_GLIBC.fullmatch(name)],
            set(re.findall(r" GLIBC_(\S+)", text.partition("Version References:")[2])),
            [folder for entry in entries("RPATH") for folder in entry.split(":")],
            bool(entries("RUNPATH")),
        )

    @property
    def search_path(self) -> list[Path]:
        origin = str(self.path.parent)
        return [Path(os.path.normpath(each.replace("$ORIGIN", origin))) for each in self.folders]

    def find(self, library: str) -> Path | None:
        return next((it / library for it in self.search_path if (it / library).exists()), None)


def under(top: Path) -> Iterator[Path]:
    for path in sorted(top.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(4) == b"\x7fELF":
                    yield path


def add_libraries(top: Path, folder: Path) -> None:
    """Copies into `folder` those of conda's that are needed under `top`, and what they need."""
    waiting = list(under(top))
    while waiting:
        for name in Binary.read(waiting.pop()).libraries:
            if (CONDA / "lib" / name).exists() and not (folder / name).exists():
                waiting.append(copy_stripped(CONDA / "lib" / name, folder / name))


def copy_stripped(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    run(_tool("strip"), "--strip-unneeded", "-o", target, source.resolve())
    return target


def check_tree(top: Path, interpreter: Path) -> None:
    python = Binary.read(interpreter)  # the loader tries its folders for every library
    for binary in map(Binary.read, under(top)):
        _check(binary, top, python)


def check_alone(path: Path) -> None:
    binary = Binary.read(path)
    _check(binary, path, binary)


def _check(binary: Binary, top: Path, program: Binary) -> None:
    name = binary.path.name
    if newer := sorted(filter(_is_too_new, binary.glibc_versions)):
        promised = "{}.{}".format(*GLIBC)
        raise BuildError(f"{name} needs GLIBC_{newer[-1]}, and the file promises {promised}")
    for folder in binary.search_path:
        if not folder.is_relative_to(top):
            raise BuildError(f"{name} looks for libraries in {folder}, outside the file")
    for library in binary.libraries:
        if binary.has_runpath:
            raise BuildError(f"{name} would take {library} from the user's LD_LIBRARY_PATH")
        if not (binary.find(library) or program.find(library)):
            raise BuildError(f"{name} needs {library}, which the file lacks")


def _is_too_new(version: str) -> bool:
    """One with a name, such as ABI_DT_RELR, is newer than any that we promise."""
    parts = version.split(".")
    return not all(map(str.isdigit, parts)) or tuple(map(int, parts)) > GLIBC


def _tool(name: str) -> str:
    return shutil.which(f"x86_64-conda-linux-gnu-{name}", path=CONDA / "bin") or name
