"""A job's processes at one moment, and what /proc says of each."""

import fcntl
import os
import signal
import stat
import sys
import termios
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from taskq_agent import processes
from taskq_agent.processes import (
    COPIER_NAME,
    HOLDER_NAME,
    HOST_NAME,
    USHER_NAME,
    Process,
    Status,
    read_file,
)
from taskq_protocol.host.proc import stat_fields
from taskq_protocol.values.scripts import is_shell

Scan = Callable[[], Iterable[Status]]

_OUR_FORKS = (COPIER_NAME, USHER_NAME, HOLDER_NAME)
_EXITING, _FORKED_ONLY = 0x4, 0x40  # among the kernel's flags of a process
_WAITS = (b"do_wait", b"sigsuspend", b"sigtimedwait")


class Vitals(NamedTuple):
    flags: int
    asleep: bool
    cpu_ticks: int
    status: int | None  # for as long as it has ended and its parent has not asked

    @property
    def exiting(self) -> bool:
        """This shows before its parent can know, for as long as its memory takes to free."""
        return bool(self.flags & _EXITING)


def vitals(process: Process) -> Vitals | None:
    """None if it is gone."""
    try:
        fields = stat_fields(process.pid)
    except OSError:
        return None
    if not fields or int(fields[19]) != process.start:
        return None
    dead = processes.is_dead(fields)
    ticks = int(fields[11]) + int(fields[12])
    return Vitals(int(fields[6]), fields[0] == b"S", ticks, int(fields[49]) if dead else None)


class Member:
    """One process. Each fact is read when it is first needed; one that is hidden is empty."""

    def __init__(self, status: Status, parent: "Member | None") -> None:
        self.process, self.parent = status.process, parent
        self.leads_group = status.group == status.process.pid
        self.children: list[Member] = []
        self._pid = status.process.pid

    @property
    def ancestors(self) -> Iterator["Member"]:
        """The nearest comes first."""
        member = self.parent
        while member:
            yield member
            member = member.parent

    @property
    def descendants(self) -> list["Member"]:
        """Parents come before their children."""
        found = list(self.children)
        for member in found:
            found += member.children
        return found

    @cached_property
    def name(self) -> str:
        return processes.name_of(self._pid)

    @cached_property
    def command_line(self) -> bytes:
        return read_file(self._pid, "cmdline")

    @cached_property
    def program(self) -> str:
        with suppress(OSError):
            return os.readlink(f"/proc/{self._pid}/exe")
        return ""

    @cached_property
    def variables(self) -> dict[bytes, bytes]:
        """As it was started with them."""
        entries = (entry.partition(b"=") for entry in read_file(self._pid, "environ").split(b"\0"))
        return {name: value for name, _, value in entries}

    @cached_property
    def is_shell(self) -> bool:
        first = os.fsdecode(self.command_line.partition(b"\0")[0]).lstrip("-")
        return is_shell(first) or is_shell(self.program) or self.name == HOST_NAME

    @cached_property
    def shell_text(self) -> bytes:
        """bash keeps its script open as descriptor 255."""
        is_file = os.path.isfile(f"/proc/{self._pid}/fd/255")
        # That of `--setup` is given the job's command, whose traps are not its own.
        own = self.command_line.partition(b"\0--setup\0")[0]
        return own + (read_file(self._pid, "fd/255") if is_file else b"")

    @cached_property
    def is_fork(self) -> bool:
        """It is a copy of its parent, and has not become another program since."""
        return bool((now := vitals(self.process)) and now.flags & _FORKED_ONLY)

    @property
    def only_waits(self) -> bool:
        """For a child to end, or for a signal."""
        return any(name in self._sleeps_in for name in _WAITS)

    @property
    def awaits_a_child(self) -> bool:
        return b"do_wait" in self._sleeps_in

    @property
    def awaits_a_timer(self) -> bool:
        return b"nanosleep" in self._sleeps_in

    @cached_property
    def _sleeps_in(self) -> bytes:
        return read_file(self._pid, "wchan")

    @property
    def is_in_reach(self) -> bool:
        """What sudo runs is not."""
        with suppress(OSError):
            os.kill(self._pid, 0)
            return True
        return False

    def catches(self, number: int) -> bool:
        return self._has(b"SigCgt:", number)

    def handles(self, number: int) -> bool:
        """A program may block a signal and have a thread wait for it. A shell only puts it off."""
        blocks = self._has(b"SigBlk:", number) and not self.is_shell
        return (self.catches(number) or blocks) and self.is_in_reach

    def outlasts(self, number: int) -> bool:
        return self.handles(number) or self._has(b"SigIgn:", number)

    @cached_property
    def input_pipe(self) -> str | None:
        with suppress(OSError):
            if (target := os.readlink(f"/proc/{self._pid}/fd/0")).startswith("pipe:"):
                return target
        return None

    @property
    def written_pipes(self) -> set[str]:
        return {target for target, writes in self._links if writes}

    @property
    def read_pipes(self) -> set[str]:
        return {target for target, writes in self._links if not writes}

    @property
    def serves(self) -> bool:
        """Whether others may need it to run: it has a socket, or reads a pipe."""
        return not all(writes and target.startswith("pipe:") for target, writes in self._links)

    @cached_property
    def _links(self) -> list[tuple[str, bool]]:
        """Its pipes and sockets, and whether each is open for writing."""
        links, folder = [], f"/proc/{self._pid}/fd"
        with suppress(OSError):
            for name in os.listdir(folder):
                with suppress(OSError):
                    path = f"{folder}/{name}"
                    if (target := os.readlink(path)).startswith(("pipe:", "socket:")):
                        links.append((target, bool(os.lstat(path).st_mode & stat.S_IWUSR)))
        return links

    @cached_property
    def _masks(self) -> dict[bytes, int]:
        lines = (line.split() for line in read_file(self._pid, "status").splitlines())
        wanted = (b"SigCgt:", b"SigBlk:", b"SigIgn:")
        return {words[0]: int(words[1], 16) for words in lines if words and words[0] in wanted}

    def _has(self, mask: bytes, number: int) -> bool:
        return bool(self._masks.get(mask, 0) >> (number - 1) & 1)


def family_of(statuses: Iterable[Status]) -> list[Member]:
    """Parents come before their children. taskq's own forks are left out, with theirs."""
    table = list(statuses)
    pids, children = {each.process.pid for each in table}, processes.by_parent(table)
    tops = (Member(each, None) for each in table if each.parent not in pids)
    family = [each for each in tops if each.name not in _OUR_FORKS]
    for member in family:
        member.children = [Member(each, member) for each in children.pop(member.process.pid, ())]
        family += member.children
    return family


def signal_and_resume(members: list[Member], number: int) -> None:
    """Children resume first, so that no parent wakes to find one stopped."""
    for member in members:
        member.process.signal(number)
    for member in reversed(members):
        member.process.signal(signal.SIGCONT)


def reads_a_pipe(pid: int) -> bool:
    with suppress(OSError):
        return stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/0").st_mode)
    return False


def unread_bytes(pid: int) -> int:
    if not reads_a_pipe(pid):
        return 0
    with suppress(OSError):
        pipe = os.open(f"/proc/{pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
        finally:
            os.close(pipe)
    return 0
