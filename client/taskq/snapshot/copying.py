"""Copying a work tree: code is copied, and what git ignores is linked to."""

import os
import shutil
from dataclasses import dataclass, field

from taskq.snapshot import git
from taskq_protocol.errors import InvalidInput
from taskq_protocol.units import format_size

STORE = ".taskq"

_LARGEST_BYTES = 1 << 30
_LEFT_OUT = {".git", STORE, "__pycache__"}
# They only make git keep a folder whose real contents it ignores.
_PLACEHOLDERS = {".gitkeep", ".keep", ".gitignore", "README", "README.md"}


@dataclass
class Contents:
    """What a snapshot of `root` is to hold, by absolute path in the work tree."""

    root: str
    folders: list[str] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)  # and their sizes
    symlinks: list[str] = field(default_factory=list)
    shared: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, root: str) -> "Contents":
        contents = cls(root)
        contents._scan(root, root, git.ignored(root))
        if (size := sum(contents.files.values())) > _LARGEST_BYTES:
            largest = os.path.relpath(max(contents.files, key=contents.files.__getitem__), root)
            raise InvalidInput(
                f"--snapshot would copy {format_size(size)}, and the limit is "
                f"{format_size(_LARGEST_BYTES)}; the largest file is {largest}",
                "put data and outputs in .gitignore, so that they are linked instead",
            )
        return contents

    def copy_to(self, copy: str) -> None:
        def moved(path: str) -> str:
            return copy + path[len(self.root) :]

        for folder in self.folders:
            os.mkdir(moved(folder), os.stat(folder).st_mode | 0o700)  # a private one stays so
        for file in self.files:
            shutil.copy2(file, moved(file))
        for path in self.shared:
            os.symlink(path, moved(path))
        for link in self.symlinks:
            target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
            inside = (target + "/").startswith(self.root + "/")
            os.symlink(moved(target) if inside else target, moved(link))

    def _scan(self, folder: str, repository: str, ignored: set[str]) -> None:
        with os.scandir(folder) as listing:
            entries = list(listing)
        if folder != self.root and any(entry.name == ".git" for entry in entries):
            repository, ignored = folder, git.ignored(folder)  # a submodule, or a clone
        entries = [entry for entry in entries if entry.name not in _LEFT_OUT]
        kept = {entry.name for entry in entries if entry.path not in ignored}
        if (
            folder != repository
            and kept <= _PLACEHOLDERS
            and git.ignores_contents(repository, folder)
        ):
            self.shared.append(folder)
            return
        self.folders.append(folder)
        for entry in entries:
            if entry.path in ignored:
                self.shared.append(entry.path)
            elif entry.is_symlink():
                self.symlinks.append(entry.path)
            elif entry.is_dir():
                self._scan(entry.path, repository, ignored)
            elif entry.is_file():
                self.files[entry.path] = entry.stat().st_size
