"""Each job's own folders, for temporary files and its result."""

import fcntl
import os
import time
from contextlib import suppress
from typing import Any

from taskq_agent.local import result_file
from taskq_agent.local.removal import remove_tree
from taskq_protocol.values.job_variables import RESULT
from taskq_protocol.values.results import Written
from taskq_protocol.values.temporary import TMPDIR, TORCH_CACHE, new_name, torch_cache

# The job's result waits for this much. A sweeper deletes any more.
_MOST_FILES = 200
_MOST_BYTES = 32 << 20
# This many attempts, each ending this soon after the last, are a stream.
_STREAM_ATTEMPTS = 4
_STREAM_SECONDS = 0.25


class TemporaryFolder:
    """The result has a folder beside it, since a job may well end with `rm -r $TMPDIR`."""

    def __init__(self) -> None:
        self._for_files, self._for_result = _Folder(), _Folder()
        self._written: Written | None = None
        self._streak, self._last_end = 0, 0.0

    @property
    def path(self) -> str | None:
        """Where the result goes. None once nothing of the job's can be left anywhere."""
        return self._for_result.path or self._for_files.path

    def make(self, claim: dict[str, Any]) -> dict[str, str]:
        """In the first place that will have it. Returns the variables that then change."""
        for path in claim.get("temporary_folders", ()):
            if self._for_files.make(path):
                if claim["temporary_variables"]:  # or else it is only for the result anyway
                    self._for_result.make(result_file.folder_beside(path))
                return _variables(path, claim) | {RESULT: f"{self.path}/{result_file.NAME}"}
        return {}

    def remove(self) -> bool:
        """Takes the job's result out first. Returns whether nothing is left."""
        now = time.monotonic()
        if self.path:
            self._written = result_file.UNANSWERED  # should the next line never return
            self._written = result_file.take(self.path)
        self._streak = self._streak + 1 if now - self._last_end < _STREAM_SECONDS else 0
        self._last_end, in_stream = now, self._streak >= _STREAM_ATTEMPTS
        return self._for_result.remove(in_stream) & self._for_files.remove(in_stream)

    def hand_over_result(self) -> Written | None:
        written, self._written = self._written, None
        return written

    def close(self) -> None:
        self._for_result.close()
        self._for_files.close()


class _Folder:
    """Deleting a folder can take a disk longer than a short job takes to run. So in a stream of
    those, one that is as it was made is only renamed, and becomes the next job's.
    """

    def __init__(self) -> None:
        self.path: str | None = None  # for as long as something of the job's may be there
        self._spare: str | None = None
        self._held: int | None = None
        self._as_made: tuple[int, ...] = ()

    def make(self, path: str) -> bool:
        self.path = path
        try:
            if not self._take_spare(path):
                os.mkdir(path, 0o700)
                self._hold(path)
        except (OSError, ValueError):
            self.path = None
        return self.path is not None

    def remove(self, in_stream: bool) -> bool:
        path, gone = self.path, True
        if path and not (in_stream and self._make_spare(path)):
            self.close()
            gone = remove_tree(path, _MOST_FILES, _MOST_BYTES)
        self.path = None
        return gone

    def close(self) -> None:
        held, spare, self._held, self._spare = self._held, self._spare, None, None
        with suppress(OSError):
            if held is not None:
                os.close(held)
            if spare:
                os.rmdir(spare)

    def _hold(self, path: str) -> None:
        """systemd-tmpfiles deletes what has lain in /tmp for days, unless its folder is locked."""
        with suppress(OSError):
            self._held = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            self._as_made = _traits(os.fstat(self._held))
            fcntl.flock(self._held, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _make_spare(self, path: str) -> bool:
        with suppress(OSError):
            same = _traits(os.lstat(path)) == self._as_made
            if same and self._held is not None and not os.listdir(self._held):
                os.rename(path, spare := f"{os.path.dirname(path)}/{new_name()}")
                self._spare = spare
        return self._spare is not None

    def _take_spare(self, path: str) -> bool:
        with suppress(OSError):
            if self._spare and os.path.dirname(self._spare) == os.path.dirname(path):
                os.rename(self._spare, path)
                self._spare = None
                return True
        self.close()
        return False


def _traits(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mode, status.st_gid


def _variables(path: str, claim: dict[str, Any]) -> dict[str, str]:
    variables = dict.fromkeys(claim["temporary_variables"], path)
    if TMPDIR in variables and TORCH_CACHE not in claim["environment"]:
        variables[TORCH_CACHE] = torch_cache(os.path.dirname(path), claim["user"])
    return variables
