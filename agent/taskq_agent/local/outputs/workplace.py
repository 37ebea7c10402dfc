"""Where a job ran on this node, and which of the files there count as its work."""

import os
import pwd
import stat
import time
from collections.abc import Callable
from functools import cached_property

from taskq_protocol.errors import Refused
from taskq_protocol.host.uploads import MANIFEST, TREE, relocated
from taskq_protocol.messages.fetching import Asked
from taskq_protocol.messages.streams import JobFolder
from taskq_protocol.values.homes import rehomed
from taskq_protocol.values.paths import is_within
from taskq_protocol.wire.manifests import Entry, read_manifest

# Of a path beneath some folder, by `lstat`. It is asked of a folder before what is in that.
IsWanted = Callable[[bytes, os.stat_result], bool]

_SLACK_SECONDS = 2.0  # some file systems keep times no finer


class Workplace:
    def __init__(self, job: JobFolder, copy: str | None, node: str) -> None:
        self._job, self._copy, self._node = job, copy, node
        now = time.time()
        self._since = min(now - job.age, job.began or now) - _SLACK_SECONDS
        try:
            self._home: str | None = pwd.getpwuid(os.geteuid()).pw_dir
        except KeyError:
            self._home = None
        self._folder = self._here(job.cwd)
        self._tree = copy and os.path.realpath(f"{copy}/{TREE}")

    def base_of(self, asked: Asked) -> bytes:
        base = self._here(asked.base.decode(errors="surrogateescape"))
        return os.path.join(self._folder, base).encode(errors="surrogateescape")

    def require_its_folder(self) -> None:
        try:
            os.stat(self._folder)
        except OSError as error:
            raise Refused(f"cannot open {self._folder} on {self._node}: {error.strerror}") from None

    def rule_for(self, folder: bytes, *, is_named: bool) -> IsWanted:
        real = os.fsdecode(os.path.realpath(folder))
        if self._tree and is_within(real, self._tree):
            within = f"{real}/".removeprefix(f"{self._tree}/")
            return lambda path, status: self._is_new(within + os.fsdecode(path), status)
        if self._home and is_within(os.path.realpath(self._home), real):
            raise Refused(
                f"{real} on {self._node} holds your whole home",
                "name the files or folders that you want",
            )
        return (lambda _path, _status: True) if is_named else _changed_since(self._since)

    def folder_in_copy(self) -> bytes:
        """Empty if the job ran at the top of its copy, or in none."""
        real = os.path.realpath(self._folder)
        is_beneath = self._tree and real.startswith(f"{self._tree}/")
        return os.fsencode(real.removeprefix(f"{self._tree}/")) if is_beneath else b""

    def is_as_uploaded(self, file: bytes, status: os.stat_result) -> bool:
        if not self._tree or status.st_mtime_ns % 10**9:  # spares most files the `realpath`
            return False
        real = os.fsdecode(os.path.realpath(file))
        return not self._is_new(real.removeprefix(f"{self._tree}/"), status)

    def _here(self, path: str) -> str:
        """As the launch had it."""
        if self._job.upload and self._copy:
            path = relocated(path, self._job.upload, self._copy)
            if is_within(path, self._copy):
                return path
        return rehomed(path, self._job.away_home, self._home) if self._home else path

    def _is_new(self, path: str, status: os.stat_result) -> bool:
        if (entry := self._uploaded.get(path)) is None or not entry.is_unchanged(status):
            return True
        # `mv` or `cp -p` may have put another in its place, of the same size and time.
        is_doubtful = entry.kind == "file" and status.st_ctime_ns >= self._unpacked_ns
        return is_doubtful and not _holds(f"{self._tree}/{path}", entry)

    @cached_property
    def _unpacked_ns(self) -> int:
        """The manifest is written last."""
        return os.stat(f"{self._copy}/{MANIFEST}").st_ctime_ns

    @cached_property
    def _uploaded(self) -> dict[str, Entry]:
        assert self._copy
        try:
            manifest = read_manifest(self._copy)
        except OSError as error:
            why = f"cannot tell what was uploaded to {self._node}: {error.strerror}"
            raise Refused(why) from None
        folders = {path: Entry(path, "folder") for path in manifest.folders()}
        return folders | {entry.path: entry for entry in manifest.entries}


def _changed_since(moment: float) -> IsWanted:
    """Not by the time of the content, which `cp -p`, `mv` and `tar` carry over."""
    moved: set[bytes] = set()  # folders whose move has left no mark on their files

    def is_wanted(path: bytes, status: os.stat_result) -> bool:
        came_along = os.path.dirname(path) in moved
        is_moved = came_along or status.st_mtime < moment <= status.st_ctime
        if is_moved and stat.S_ISDIR(status.st_mode):
            moved.add(path)
        return came_along or status.st_ctime >= moment

    return is_wanted


def _holds(path: str, entry: Entry) -> bool:
    with open(path, "rb") as file:
        return all(chunk.is_of(file.read(chunk.size)) for chunk in entry.chunks())
