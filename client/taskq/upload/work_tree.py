"""Reading a git work tree into a manifest."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import BinaryIO

from taskq.snapshot import git, selecting
from taskq_protocol import limits
from taskq_protocol.errors import InvalidInput
from taskq_protocol.host.uploads import ENDS_A_NAME, root_pattern
from taskq_protocol.values.paths import is_within
from taskq_protocol.values.units import format_size
from taskq_protocol.wire.manifests import CHUNK_BYTES, LATEST_TIME, Entry, Manifest

_HINT = "put what the job can do without in .gitignore, or .git/info/exclude"
_NAMED = 3
_REST_OF_A_PATH = r"""(?=((?:/[^/\0\n]+)+))"""


class WorkTree:
    """That of one folder, as it is now: what git tracks or does not ignore, submodules too."""

    def __init__(self, folder: str) -> None:
        self.root = _root_of(folder)
        within = os.path.relpath(os.path.realpath(folder), self.root)
        self.roots = _spellings(self.root, folder, within)
        self.folder = os.path.normpath(os.path.join(self.roots[0], within))
        found = _listing(self.root)
        _check_limits(found)
        self.entries = [*filter(None, (self._entry(*each) for each in sorted(found.items())))]
        self.ignores_folder = False
        if within != ".":  # which git may ignore, or find empty
            is_sent = any(name.startswith(f"{within}/") for name in found)
            self.ignores_folder = not is_sent and bool(os.listdir(folder))
            self.entries.append(Entry(within, "folder"))

    def left_out(self, texts: Iterable[str]) -> tuple[str, ...]:
        """What `texts` name here that is not uploaded, such as a virtual environment."""
        named = {text for text in texts if any(root in text for root in self.roots)}
        if not named:
            return ()
        uploaded = {
            "",
            *(it.path for it in self.entries),
            *Manifest(entries=self.entries).folders(),
        }
        pattern = re.compile(root_pattern(self.roots) + _REST_OF_A_PATH)
        paths = {path for text in named for it in pattern.findall(text) for path in _leading(it)}
        found = sorted(
            path
            for path in paths - uploaded
            if os.path.dirname(path) in uploaded and os.path.lexists(os.path.join(self.root, path))
        )
        if len(found) > limits.ITEMS_A_LIST:
            raise InvalidInput(
                f"--upload: the job names over {limits.ITEMS_A_LIST:,} files that git ignores",
                "put them in one folder, and ignore that",
            )
        return tuple(found)

    def open(self, name: str) -> BinaryIO:
        """Never a link or a pipe that has taken the file's place."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        return open(os.open(os.path.join(self.root, name), flags), "rb")

    def _entry(self, name: str, status: os.stat_result) -> Entry | None:
        mode, mtime = status.st_mode & 0o777, min(max(int(status.st_mtime), 0), LATEST_TIME)
        try:
            if stat.S_ISLNK(status.st_mode):
                return Entry(name, "link", mode, mtime, target=self._target(name))
            with self.open(name) as file:
                return Entry(name, "file", mode, mtime, *digested(file, status.st_size))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InvalidInput(f"--upload cannot read {name}: {error.strerror}", _HINT) from None

    def _target(self, link: str) -> str:
        """So that it leads to the same thing from the copy: within it, or outside."""
        folder = os.path.join(self.root, os.path.dirname(link))
        target = os.readlink(os.path.join(self.root, link))
        reached = os.path.normpath(os.path.join(folder, target))
        root = next((each for each in self.roots if is_within(reached, each)), None)
        if root is None:
            return target if os.path.isabs(target) else reached
        if os.path.isabs(target):
            return os.path.relpath(self.root + reached.removeprefix(root), folder)
        return target


def digested(file: BinaryIO, most: int) -> tuple[int, bytes]:
    """Its size and its chunks' digests. What is appended meanwhile is left out."""
    size, digests = 0, []
    while data := file.read(min(CHUNK_BYTES, most - size)):
        digests.append(sha256(data).digest())
        size += len(data)
        if len(data) < CHUNK_BYTES:
            break
    return size, b"".join(digests)


def _root_of(folder: str) -> str:
    if not os.path.isdir(folder):
        raise InvalidInput(f"--upload: there is no folder {folder} here")
    root = git.work_tree(folder, "--upload")
    # A repository of dotfiles makes a work tree of the whole home, and does not ignore its keys.
    if root == "/" or is_within(os.path.realpath(os.path.expanduser("~")), root):
        raise InvalidInput(
            f"--upload: the work tree, {root}, holds your whole home folder",
            "run `git init` in the project",
        )
    return root


def _spellings(root: str, folder: str, within: str) -> tuple[str, ...]:
    """The shell's, which may lead through links, and the real one."""
    spelled = folder if within == "." else folder.removesuffix(f"/{within}")
    return (spelled, root) if spelled != root == os.path.realpath(spelled) else (root,)


def _listing(root: str) -> dict[str, os.stat_result]:
    found = {it.name: it.status for it in selecting.entries(root)}
    # Git still tracks the files of a folder that a link has replaced.
    links = tuple(f"{name}/" for name, it in found.items() if stat.S_ISLNK(it.st_mode))
    return {
        name: it
        for name, it in found.items()
        if (stat.S_ISREG(it.st_mode) or stat.S_ISLNK(it.st_mode)) and not name.startswith(links)
    }


def _check_limits(found: dict[str, os.stat_result]) -> None:
    if len(found) >= limits.UPLOAD_FILES:
        crowds = Counter(name.partition("/")[0] for name in found).most_common(_NAMED)
        raise InvalidInput(
            f"--upload would send {len(found):,} files, and takes fewer than "
            f"{limits.UPLOAD_FILES:,}; most are in "
            + ", ".join(f"{name} ({count:,})" for name, count in crowds),
            _HINT,
        )
    sizes = Counter({name: it.st_size for name, it in found.items()})
    if sizes.total() > limits.UPLOAD_BYTES:
        raise InvalidInput(
            f"--upload would send {format_size(sizes.total())}, and the limit is "
            f"{format_size(limits.UPLOAD_BYTES)}; the largest files are "
            + ", ".join(
                f"{name} ({format_size(size)})" for name, size in sizes.most_common(_NAMED)
            ),
            _HINT,
        )


def _leading(rest: str) -> Iterator[str]:
    """Each path that `rest`, which goes on into other text, may begin with."""
    rest = rest[1:4096]
    ends = {it.start() for it in re.finditer(ENDS_A_NAME, rest)}
    return (rest[:end] for end in ends if os.path.basename(rest[:end]) not in ("", ".", ".."))
