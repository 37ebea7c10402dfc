"""Standard input that is meant for a job, as against what `taskq` merely inherited.

In `while read x; do taskq submit ...; done <list`, reading it would swallow the rest of the list.
"""

import os
import re
import select
import stat
from contextlib import suppress

from taskq_protocol import limits
from taskq_protocol.host.proc import parent_of

_SHELLS = r"-?(ba|da|k|z|c|tc|fi|a)?sh"
_WRAPPERS = {"timeout", "time", "nohup", "sudo", "strace", "uv", "uvx", "poetry", "pipx"}


def given_input() -> bytes | None:
    own = os.fstat(0)
    caller, name = _caller()
    if stat.S_ISREG(own.st_mode):
        # Nobody has read from it yet, and this leaves it unread.
        data = b"" if os.lseek(0, 0, os.SEEK_CUR) else os.pread(0, limits.STDIN_BYTES + 1, 0)
        return None if data[limits.STDIN_BYTES :] and _shares_input(caller, own) else data or None
    if not _is_stream(own) or _shares_input(caller, own):
        return None
    # sshd and the like hold a pipe open for ever, with nothing to say.
    will_end = re.fullmatch(_SHELLS, name) or not _may_write(caller, own)
    return _read() if will_end or select.select([0], [], [], 0)[0] else None


def inherited_input() -> bytes | None:
    """For a job that would do nothing without it. The rest of a loop's list is no program."""
    own = os.fstat(0)
    unread = stat.S_ISREG(own.st_mode) and not os.lseek(0, 0, os.SEEK_CUR)
    return _read() if unread or _is_stream(own) else None


def _is_stream(own: os.stat_result) -> bool:
    return stat.S_ISFIFO(own.st_mode) or stat.S_ISSOCK(own.st_mode)


def _read() -> bytes | None:
    with open(0, "rb", closefd=False) as stream:
        return stream.read(limits.STDIN_BYTES + 1) or None


def _may_write(pid: int, own: os.stat_result) -> bool:
    try:
        entries = list(os.scandir(f"/proc/{pid}/fd"))
    except OSError:
        return True
    for entry in entries:
        with suppress(OSError):
            is_ours = os.readlink(entry) == f"pipe:[{own.st_ino}]"
            if is_ours and entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                return True
    return stat.S_ISSOCK(own.st_mode)


def _caller() -> tuple[int, str]:
    """Its pid, and the name of its program."""
    pid = os.getppid()
    with suppress(OSError):
        while (name := os.path.basename(os.readlink(f"/proc/{pid}/exe"))) in _WRAPPERS:
            pid = parent_of(pid)
        return pid, name
    return pid, ""


def _shares_input(pid: int, own: os.stat_result) -> bool:
    """A caller that cannot be looked into is taken to, as `su` does, unless it is sshd."""
    with suppress(OSError):
        return os.path.samestat(os.stat(f"/proc/{pid}/fd/0"), own)
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
        return not name.read().startswith(b"sshd")
    return True
