"""An attempt's output, on its way to its log. Part of the keeper process.

The job writes to a pipe, since a file is emptied by whoever opens /dev/stderr with `>`.
"""

import errno
import json
import os
import socket
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from taskq_agent.local.forks import fork
from taskq_agent.local.logs import copier
from taskq_agent.local.logs.log_writer import LogFile, LogWriter
from taskq_agent.local.logs.reserve import check_room
from taskq_agent.local.programs import LaunchFailure
from taskq_agent.local.user_files import Files
from taskq_agent.logs.copies import checksum
from taskq_agent.logs.times import TimesWriter, times_name

_RESTART_SECONDS = 1.0
# With these, an --output may only have met what ails the node's own disk.
_DISK_ERRORS = (errno.ENOSPC, errno.EROFS, errno.EIO)


class JobLog:
    """With a `copy_path`, the log is the user's own, which they may share, move or use again."""

    def __init__(
        self, files: Files, claim: dict[str, Any], touch: Callable[[str, str], None]
    ) -> None:
        self.copier: int | None = None
        self._files, self._guarded = files, claim.get("state_devices", ())
        self._pipes: copier.Pipes = {}
        self._reports: socket.socket | None = None
        self._copier_due = 0.0
        self._warned = False
        path, copy_path = os.path.join(claim["cwd"], claim["log_path"]), claim.get("copy_path")
        self._is_users, own = bool(copy_path), not copy_path and files.owns(path)
        touch(f"the log {path}", "logs" if own else "unfit")
        emptied = os.O_TRUNC if claim.get("truncates") else 0
        file, status = self._open_for_job(path, emptied, own=own)
        self._is_plain = stat.S_ISREG(status.st_mode)
        self.extent: dict[str, Any] = {"path": path, "start": status.st_size * self._is_plain}
        self._open_files = [file]
        self._errors: tuple[LogFile, str] | None = None
        if error_path := claim.get("error_path"):
            touch(f"the log {error_path}", "unfit")
            errors, of_errors = self._open_for_job(os.path.join(claim["cwd"], error_path), emptied)
            self._open_files.append(errors)
            self._errors = None if os.path.samestat(status, of_errors) else (errors, error_path)
        copy = None
        if copy_path and copy_path != path and self._is_plain:
            touch(f"the log {copy_path}", "logs")
            with suppress(OSError):
                copy, status = self._open(copy_path)
                self._open_files.append(copy)
                self.extent["copy"] = {"path": copy_path, "start": status.st_size}
        began = time.time()
        name = times_name(os.path.basename(copy_path or path), int(began))
        self.extent |= {"began": int(began), "times": name}
        times = TimesWriter(began, lambda flags: files.open(files.own(name), flags))
        self._writer = LogWriter(path, file, copy, lambda: files.remove(str(copy_path)), times)

    @property
    def problem(self) -> str | None:
        """Why some of the output is missing."""
        return self._writer.problem

    @problem.setter
    def problem(self, why: str) -> None:
        self._writer.problem = why

    def open_input(self) -> int:
        """The job's stdout and stderr, for the caller to close."""
        return self._way_to(self._writer.file, self._writer.write, is_plain=self._is_plain)

    def open_errors(self) -> int | None:
        """The job's stderr, if that has a file of its own."""
        if not self._errors:
            return None
        file, path = self._errors
        is_plain = stat.S_ISREG(os.fstat(file.descriptor).st_mode)
        return self._way_to(file, partial(self._writer.write_apart, file, path), is_plain=is_plain)

    def keep_copying(self) -> str | None:
        """Called now and then, once the job is worth a process. Returns a problem that is new."""
        self._read_reports()
        if self._pipes and not self.copier and time.monotonic() >= self._copier_due:
            self._copier_due = time.monotonic() + _RESTART_SECONDS
            with suppress(OSError):
                self._start_copier()
        warned, self._warned = self._warned, bool(self.problem)
        return None if warned else self.problem

    def on_copier_exit(self, status: int) -> None:
        self._read_reports()
        assert self._reports is not None
        self._reports.close()
        self.copier = self._reports = None
        if status == 0:
            self._copier_due = float("inf")

    def close(self) -> None:
        if self.copier and self._reports:
            with suppress(OSError):
                self._reports.send(b".")
            self.on_copier_exit(os.waitpid(self.copier, 0)[1])
        for pipe, write in self._pipes.items():
            copier.drain(pipe, write)
            os.close(pipe)
        with suppress(OSError):
            self._measure()
        for file in self._open_files:
            try:
                os.close(file.descriptor)
            except OSError as error:  # NFS tells of a full disk only now
                if file is self._writer.file:
                    self._writer.fail(error.strerror)
                elif self._errors and file is self._errors[0]:
                    self._writer.fail(error.strerror, self._errors[1])
                else:
                    self._writer.copy = None
        if not self._writer.copy:
            self.extent.pop("copy", None)

    def _measure(self) -> None:
        self.extent["end"] = self._writer.file.size if self._is_plain else 0
        if self._is_users and self._is_plain:
            with open(f"/proc/self/fd/{self._writer.file.descriptor}", "rb") as file:
                self.extent["checksum"] = checksum(
                    self.extent["start"],
                    self.extent["end"],
                    lambda count, start: os.pread(file.fileno(), count, start),
                )

    def _way_to(self, file: LogFile, write: Callable[[bytes], None], *, is_plain: bool) -> int:
        try:
            if not is_plain:
                return os.dup(file.descriptor)
            pipe, written_end = os.pipe()
        except OSError as error:
            raise LaunchFailure.of(error, "cannot make a pipe", "shortage") from None
        os.set_blocking(pipe, False)
        self._pipes[pipe] = write
        return written_end

    def _open_for_job(
        self, path: str, flags: int, *, own: bool = False
    ) -> tuple[LogFile, os.stat_result]:
        try:
            return self._open(path, flags)
        except (OSError, ValueError) as error:
            cause = "output" if getattr(error, "errno", None) in _DISK_ERRORS else "launch"
            what = f"cannot write the log {path}"
            raise LaunchFailure.of(error, what, "logs" if own else cause) from None

    def _open(self, path: str, flags: int = 0) -> tuple[LogFile, os.stat_result]:
        flags |= os.O_WRONLY | os.O_CREAT | os.O_APPEND
        try:
            descriptor = self._files.open(path, flags)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = self._files.open(path, flags)
        try:
            os.set_blocking(descriptor, True)
            file = LogFile(descriptor, status := os.fstat(descriptor), self._guarded)
            if stat.S_ISREG(status.st_mode) and (file.guarded or self._files.owns(path)):
                check_room(descriptor, guarded=file.guarded)
        except OSError:
            os.close(descriptor)
            raise
        return file, status

    def _start_copier(self) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        kept = [file.descriptor for file in self._open_files]
        kept += [folder] if isinstance(folder := self._files.logs, int) else []
        with theirs:
            self.copier = fork(lambda: copier.run(self._pipes, self._writer, theirs, kept))
        self._reports = ours

    def _read_reports(self) -> None:
        writer = self._writer
        while self._reports:
            try:
                report = self._reports.recv(1 << 16, socket.MSG_DONTWAIT)
            except ConnectionResetError:  # it is reported ahead of what the copier sent first
                continue
            except OSError:
                return
            if not report:
                return
            problem, has_copy, writer.left_out = json.loads(report)
            writer.problem = writer.problem or problem
            writer.copy = writer.copy if has_copy else None
