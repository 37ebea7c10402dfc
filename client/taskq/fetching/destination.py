"""The folder that files are fetched into. It is entered a name at a time, and never by a link."""

import errno
import os
import stat
from contextlib import suppress

from taskq.fetching.clocks import Skew, Standing
from taskq.fetching.drafts import Draft, spare_name
from taskq_protocol.errors import Refused
from taskq_protocol.messages.fetching import Entry
from taskq_protocol.values.file_patterns import parts_of
from taskq_protocol.values.paths import is_within
from taskq_protocol.values.units import format_size

_A_FOLDER = os.O_PATH | os.O_DIRECTORY
_LARGE_BYTES = 16 << 20


class Obstacle(Exception):
    """Why one file cannot be written."""


def is_plain(name: bytes) -> bool:
    return b"\0" not in name and {b"", b".", b".."}.isdisjoint(name.split(b"/"))


class Destination:
    """It is made when it is first needed. Each name that it is given must be `is_plain`."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._top: int | None = None
        self._last: tuple[bytes, int] | None = None  # files come folder by folder

    def close(self) -> None:
        self._leave()
        if self._top is not None:
            os.close(self._top)

    def standing(self, entry: Entry, skew: Skew, folder: int | None = None) -> Standing:
        folder = self._folder_of(entry.name) if folder is None else folder
        name = os.path.basename(entry.name)
        try:
            here = os.lstat(name, dir_fd=folder)
        except FileNotFoundError:
            return "absent"
        if _kind(here) != entry.kind:
            raise Obstacle(f"a {_kind(here)} is in its place here")
        if entry.kind == "link" and os.readlink(name, dir_fd=folder) == entry.target:
            return "same"
        standing = skew.standing(here, entry)
        if standing == "older" and entry.kind == "file":
            with suppress(FileNotFoundError, PermissionError):
                return skew.standing(_fresh_status(name, folder), entry)
        return standing

    def make_folder(self, entry: Entry) -> None:
        with suppress(FileExistsError):
            mode, name = entry.mode | 0o700, os.path.basename(entry.name)
            os.mkdir(name, mode, dir_fd=self._folder_of(entry.name))

    def leads_within(self, link: Entry) -> bool:
        """`..` may only come first: after a name, which may become a link, it leads anywhere."""
        steps = [part for part in parts_of(link.target) if part not in (b"", b".")]
        ups = steps.count(b"..")
        if link.target[:1] in (b"", b"/") or b"\0" in link.target or b".." in steps[ups:]:
            return False
        top = os.path.realpath(os.fsencode(self.path))
        end = os.path.realpath(os.path.join(top, os.path.dirname(link.name), link.target))
        return ups <= link.name.count(b"/") and is_within(os.fsdecode(end), os.fsdecode(top))

    def make_link(self, entry: Entry, mtime_ns: int) -> None:
        folder, spare = self._folder_of(entry.name), spare_name()
        os.symlink(entry.target, spare, dir_fd=folder)
        try:
            os.utime(spare, ns=(mtime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)
            os.replace(spare, os.path.basename(entry.name), src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            os.unlink(spare, dir_fd=folder)
            raise

    def require_room(self, entry: Entry) -> None:
        """So that a large file is not sent only to fill the disk."""
        if entry.size >= _LARGE_BYTES:
            disk = os.statvfs(self._folder_of(entry.name))
            free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
            if disk.f_blocks and free < entry.size:
                sizes = format_size(entry.size), format_size(free)
                raise Obstacle("it takes {}, and {} is free here".format(*sizes))

    def draft(self, entry: Entry) -> Draft:
        return Draft(self._folder_of(entry.name), entry.mode)

    def _folder_of(self, name: bytes) -> int:
        """Good until the next call."""
        assert is_plain(name)
        path = os.path.dirname(name)
        if self._last is None or self._last[0] != path:
            self._leave()
            self._last = path, self._enter(path)
        return self._last[1]

    def _enter(self, path: bytes) -> int:
        folder = os.dup(self._open_top())
        for part in parts_of(path):
            try:
                inner = _open_within(folder, part)
            finally:
                os.close(folder)
            folder = inner
        return folder

    def _leave(self) -> None:
        if last := self._last:
            self._last = None
            os.close(last[1])

    def _open_top(self) -> int:
        if self._top is None:
            try:
                os.makedirs(self.path, exist_ok=True)
                self._top = os.open(self.path, _A_FOLDER)
            except OSError as error:
                raise Refused(f"cannot make {self.path}: {error.strerror}") from None
        return self._top


def _open_within(folder: int, name: bytes) -> int:
    try:
        return os.open(name, _A_FOLDER | os.O_NOFOLLOW, dir_fd=folder)
    except FileNotFoundError:
        with suppress(FileExistsError):
            os.mkdir(name, dir_fd=folder)
        return os.open(name, _A_FOLDER | os.O_NOFOLLOW, dir_fd=folder)
    except OSError as error:
        if error.errno not in (errno.ENOTDIR, errno.ELOOP):
            raise
        kind = _kind(os.lstat(name, dir_fd=folder))
        raise Obstacle(f"{os.fsdecode(name)} is a {kind} here, and not a folder") from None


def _fresh_status(name: bytes, folder: int) -> os.stat_result:
    """Only an open makes NFS ask its server. By a stale time, a job's own file seems older."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _kind(status: os.stat_result) -> str:
    kinds = {stat.S_IFREG: "file", stat.S_IFLNK: "link", stat.S_IFDIR: "folder"}
    return kinds.get(stat.S_IFMT(status.st_mode), "special file")
