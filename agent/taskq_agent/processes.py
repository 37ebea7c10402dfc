"""Processes, from /proc. One is known by pid and start time, never by pid alone.

Keepers use this too, so it needs only the standard library. Start times are the kernel's own
ticks: psutil gives them by the wall clock, which can be set.
"""

import os
import resource
import signal
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from taskq_agent.shortages import is_shortage
from taskq_protocol.host.proc import stat_fields

KEEPER_NAME, COPIER_NAME, HOLDER_NAME = "taskq-keeper", "log-copier", "image-holder"
USHER_NAME, HOST_NAME = "exec-usher", "taskq-shell"
STEWARD_NAME, STEP_NAME = "job-steward", "job-step"
STUCK_SECONDS = 5.0  # after SIGKILL, until one that is `stuck` is no longer waited for

_RLIMIT_LOCKS = 10
_PID_BITS = 22
_MOST_BYTES = 1 << 20
_OF_STUCK = (b"State:", b"ShdPnd:", b"SigPnd:")


class Process(NamedTuple):
    pid: int
    start: int  # clock ticks since boot

    @property
    def alive(self) -> bool:
        status = read_status(self.pid)
        return status is not None and status.process == self and not status.dead

    @property
    def stuck(self) -> bool:
        """It was killed, and can never run again, but a dead disk or driver will not let it go."""
        with suppress(OSError), open(f"/proc/{self.pid}/status", "rb") as file:
            fields = dict(line.split()[:2] for line in file if line.startswith(_OF_STUCK))
            # `kill` leaves its signal with the process, and `cgroup.kill` with the thread.
            pending = int(fields.get(b"ShdPnd:", b"0"), 16) | int(fields.get(b"SigPnd:", b"0"), 16)
            return bool(pending >> (signal.SIGKILL - 1) & 1) and fields[b"State:"] in b"DZ"
        return False

    def signal(self, number: int) -> None:
        if self.alive:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


NO_PROCESS = Process(0, 0)  # never alive


class Status(NamedTuple):
    process: Process
    parent: int
    group: int
    session: int
    dead: bool


def read_status(pid: int) -> Status | None:
    """None if it is gone. Raises OSError if there is no descriptor or memory to tell with."""
    try:
        fields = stat_fields(pid)
    except OSError as error:
        if is_shortage(error):
            raise
        return None
    if not fields:
        return None
    parent, group, session = map(int, fields[1:4])
    return Status(Process(pid, int(fields[19])), parent, group, session, is_dead(fields))


def is_dead(fields: list[bytes]) -> bool:
    """A zombie with threads is a program whose main thread has exited, and it runs on."""
    return fields[0] in b"ZX" and int(fields[17]) <= 1


def read_file(pid: int, name: str) -> bytes:
    """Empty if the process is gone, or hides it."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read(_MOST_BYTES)
    return b""


def name_of(pid: int) -> str:
    return os.fsdecode(read_file(pid, "comm")).strip()


def start(program: str, command: Sequence[str], **options: Any) -> int:
    """In a new session, which not every Python's posix_spawn can make. The caller reaps it."""
    process = subprocess.Popen(command, executable=program, start_new_session=True, **options)
    process.returncode = 0  # or it would wait for the process when it is deleted
    return process.pid


def child(pid: int) -> Process:
    """A child of ours that we have not reaped, so that its pid cannot have been reused."""
    with suppress(OSError):
        if status := read_status(pid):
            return status.process
    return Process(pid, 0)


class Reaped(NamedTuple):
    statuses: dict[int, int]  # by pid, as `waitpid` gives them
    has_more: bool  # some child runs on


def reap() -> Reaped:
    """All of our children that have ended. It never waits."""
    statuses = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    except ChildProcessError:
        return Reaped(statuses, has_more=False)
    return Reaped(statuses, has_more=True)


def everything() -> list[Status]:
    statuses = (read_status(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [status for status in statuses if status and not status.dead]


def beneath() -> list[Status]:
    """The descendants of this process."""
    return descendants([os.getpid()], everything())


def signal_each(statuses: Iterable[Status], *numbers: int) -> None:
    for status in statuses:
        for number in numbers:
            status.process.signal(number)


def descendants(roots: Iterable[int], table: Iterable[Status]) -> list[Status]:
    return take_descendants(roots, by_parent(table))


def by_parent(table: Iterable[Status]) -> dict[int, list[Status]]:
    children: dict[int, list[Status]] = {}
    for status in table:
        children.setdefault(status.parent, []).append(status)
    return children


def take_descendants(roots: Iterable[int], children: dict[int, list[Status]]) -> list[Status]:
    found = [status for root in roots for status in children.pop(root, ())]
    for status in found:
        found.extend(children.pop(status.process.pid, ()))
    return found


def mark_descendants() -> None:
    """Leaves a mark on this process that all below it inherit, even those that daemonise.

    It is the soft limit on file locks, which Linux has not enforced since 2.4. Unlike a variable,
    it survives `env -i` and a rewritten process title.
    """
    with suppress(OSError, ValueError):
        hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
        resource.setrlimit(_RLIMIT_LOCKS, (mark_of(child(os.getpid())), hard))


def mark_of(process: Process) -> int:
    return process.start << _PID_BITS | process.pid


def bears_mark(pid: int, ancestor: Process) -> bool:
    """Anyone may read this file, while psutil's `rlimit` needs rights that even root may lack."""
    wanted = [b"locks", b"%d" % mark_of(ancestor)]
    return any(line.split()[2:4] == wanted for line in read_file(pid, "limits").splitlines())
