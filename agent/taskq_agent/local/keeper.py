"""The keeper process: the parent and subreaper of one attempt at a time.

Only a parent can learn an exit code, and only a subreaper can find daemonised children. It
outlives the agent, and perhaps its own code on disk, so it is small and imports all up front.
The agent hands it an attempt as descriptors: the claim, the record, and the GPUs' locks.
"""

import array  # noqa: F401  (socket.recv_fds would import it after we have lost the right to)
import json
import os
import resource  # noqa: F401  (and os.wait4 this)
import signal
import socket
import stat
import time
from contextlib import suppress
from typing import Any

from taskq_agent import processes
from taskq_agent.local.account import Account, Files
from taskq_agent.local.programs import LaunchFailure, find_program, spawn
from taskq_protocol.spawning import adopt_orphans, set_process_name

_WAKE = {signal.SIGCHLD, signal.SIGUSR1}
_MOST_DESCRIPTORS = 253
_KILL_AGAIN_SECONDS = 0.1
# The start of a job that ends sooner is told with its end, which saves the broker a commit.
_ANNOUNCE_SECONDS = 0.02
# The result of a job that ran this long is worth an fsync, in case the machine goes down.
_DURABLE_AFTER_SECONDS = 10.0


def main(arguments: list[str]) -> None:
    cgroup, *account = arguments
    os.closerange(3, 1 << 16)
    set_process_name("taskq-keeper")
    adopt_orphans()
    processes.mark_descendants()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, _WAKE)
    if cgroup:
        with suppress(OSError), open(f"{cgroup}/cgroup.procs", "w") as members:
            members.write("0")
    files = Files(Account.from_arguments(account))
    agent = socket.socket(fileno=0)
    reused = False
    while descriptors := _next_attempt(agent):
        attempt = _Attempt(agent, files, descriptors)
        if reused and files.stale:  # only a new keeper has the right to make the folder again
            attempt.decline()
            return
        attempt.run()
        reused = True


def _next_attempt(agent: socket.socket) -> list[int]:
    try:
        descriptors = socket.recv_fds(agent, 16, _MOST_DESCRIPTORS)[1]
    except ConnectionError:
        return []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


class _Attempt:
    def __init__(self, agent: socket.socket, files: Files, descriptors: list[int]) -> None:
        self._agent, self._files = agent, files
        self._claim_file, self._record, *self._locks = descriptors
        self._claim: dict[str, Any] = {}
        self._claim_read = 0
        self._log: dict[str, Any] | None = None
        self._log_file: int | None = None

    def run(self) -> None:
        self._read_claim()
        ending = {"cause": "stopped"} if self._claim.get("stop") else self._launch_and_wait()
        if self._log is not None and self._log_file is not None:
            self._log["end"] = _size(self._log_file)
            os.close(self._log_file)
        os.chdir("/")
        for lock in self._locks:
            os.close(lock)
        self._note("ended", log=self._log, **ending)
        os.close(self._claim_file)
        os.close(self._record)

    def decline(self) -> None:
        for lock in self._locks:
            os.close(lock)
        self._note("ended", cause="stale")

    def _launch_and_wait(self) -> dict[str, Any]:
        claim = self._claim
        try:
            log = self._prepare()
            program = find_program(claim["command"][0], claim["environment"])
            if claim["wait"] and not self._await_go():
                return {"cause": "stopped"}
            try:
                # With no record of this, a dead keeper's attempt is known not to have started.
                os.write(self._record, b'{"event": "starting"}\n')
            except OSError as error:
                return {"cause": "spool", "message": error.strerror}
            pid = spawn(program, claim["command"], claim["environment"], log)
        except LaunchFailure as failure:
            return {"cause": "unfit" if failure.unfit else "launch", "message": str(failure)}
        started = time.monotonic()
        news = self._write("started", process=processes.child(pid), log=self._log)
        return self._wait(pid, started, news)

    def _await_go(self) -> bool:
        self._note("ready")
        while self._claim["wait"] and not self._claim["stop"]:
            signal.sigwait(_WAKE)
            self._read_claim()
        return not self._claim["stop"]

    def _prepare(self) -> int:
        """Enters the job's folder, and returns its open log."""
        claim = self._claim
        os.umask(claim["umask"])
        try:
            os.chdir(claim["cwd"])
        except (OSError, ValueError) as error:
            message = f"cannot enter the folder {claim['cwd']} on {claim['node']}: {_why(error)}"
            raise LaunchFailure(message, unfit=True) from None
        path = os.path.join(claim["cwd"], claim["log_path"])
        try:
            self._log_file = self._open_log(path)
        except (OSError, ValueError) as error:
            raise LaunchFailure(f"cannot write the log {path}: {_why(error)}") from None
        self._log = {"path": path, "start": _size(self._log_file)}
        return self._log_file

    def _open_log(self, path: str) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        try:
            descriptor = self._files.open(path, flags)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = self._files.open(path, flags)
        os.set_blocking(descriptor, True)
        return descriptor

    def _wait(self, pid: int, started: float, news: bytes) -> dict[str, Any]:
        """Returns when the last process is gone: those that outlast the command are ended."""
        status = cause = kill_at = None
        used = {"cpu": 0.0, "memory": 0}
        while True:
            try:
                while (reaped := os.wait4(-1, os.WNOHANG))[0]:
                    used["cpu"] += reaped[2].ru_utime + reaped[2].ru_stime
                    used["memory"] = max(used["memory"], reaped[2].ru_maxrss << 10)
                    if reaped[0] == pid and status is None:
                        status = os.waitstatus_to_exitcode(reaped[1])
            except ChildProcessError:
                duration = time.monotonic() - started
                return {"status": status, "cause": cause, "duration": duration, **used}
            now = time.monotonic()
            deadline = started + (self._claim.get("time_limit") or float("inf"))
            if kill_at is None and (
                status is not None or self._claim.get("stop") or now >= deadline
            ):
                if status is None:
                    cause = "stopped" if self._claim.get("stop") else "timeout"
                kill_at = now + self._claim["grace"]
                _signal_descendants(pid, signal.SIGTERM, signal.SIGCONT)
            if kill_at is not None and now >= kill_at:
                _signal_descendants(pid, signal.SIGKILL)
                deadline = now + _KILL_AGAIN_SECONDS
            elif kill_at is not None:
                deadline = kill_at
            if news and now >= started + _ANNOUNCE_SECONDS:
                self._tell(news)
                news = b""
            elif news:
                deadline = min(deadline, started + _ANNOUNCE_SECONDS)
            woken = signal.sigtimedwait(_WAKE, min(deadline - now, 3600))
            if woken and woken.si_signo == signal.SIGUSR1:
                self._read_claim()

    def _read_claim(self) -> None:
        """Each line of a claim amends those before it."""
        size = os.fstat(self._claim_file).st_size
        text = os.pread(self._claim_file, size - self._claim_read, self._claim_read)
        for line in text.split(b"\n")[:-1]:
            self._claim_read += len(line) + 1
            with suppress(ValueError):
                self._claim.update(json.loads(line))

    def _note(self, event: str, **fields: Any) -> None:
        """To the spool for an agent that restarts, and to the socket for one that is there."""
        self._tell(self._write(event, **fields))

    def _write(self, event: str, **fields: Any) -> bytes:
        entry = {"event": event, "key": self._claim.get("key"), "at": time.monotonic(), **fields}
        line = json.dumps(entry).encode() + b"\n"
        with suppress(OSError):
            os.write(self._record, line)
            if fields.get("duration", 0) > _DURABLE_AFTER_SECONDS:
                os.fsync(self._record)
        return line

    def _tell(self, line: bytes) -> None:
        with suppress(OSError):
            self._agent.send(line)


def _signal_descendants(group: int, *numbers: int) -> None:
    family = processes.descendants([os.getpid()], processes.everything())
    for number in numbers:
        if any(each.group == group for each in family):
            with suppress(OSError):
                os.killpg(group, number)  # at one stroke, so that none escapes by forking
        for each in family:
            if each.group != group:
                each.process.signal(number)


def _size(descriptor: int) -> int:
    status = os.fstat(descriptor)
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


def _why(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
