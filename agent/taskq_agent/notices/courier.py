"""The courier process: it sees one try at a notice through, whatever becomes of the agent.

Its receipt is a file that it keeps locked. That says first that the try has begun, and then how
it ended, so a second courier for the same try waits for the first and reports what it finds.
"""

import fcntl
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

from taskq_agent import processes
from taskq_agent.account import Account
from taskq_protocol import limits
from taskq_protocol.host.files import sync_folder
from taskq_protocol.host.spawning import adopt_orphans, own_command, set_process_name

CUT_SHORT = "it was cut short, so it may have been sent"

# It words the notice, for which it is a client of the broker, as the user.
_SENDER = "taskq_cli.notices.sender"
_SENT, _FAILED = b"sent", b"failed: "
_KEEP_SECONDS = 30 * 86400.0  # for a receipt that the broker never said to forget
_POLL_SECONDS = 0.1


def main(arguments: list[str]) -> None:
    set_process_name("taskq-courier")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    adopt_orphans()
    (receipt, seconds), home, account = arguments[:2], arguments[2:5], arguments[5:]
    deadline = time.monotonic() + float(seconds)
    agent = socket.socket(fileno=0)
    if not (letters := socket.recv_fds(agent, 16, 1)[1]):
        return
    send = partial(_send, letters[0], Account.from_arguments(account), home, float(seconds))
    try:
        outcome = _once(Path(receipt), send, agent) if receipt else send()
    except OSError as error:
        outcome = _failure(error.strerror or str(error))
    with suppress(OSError):
        agent.send(outcome)
    _end_leftovers(deadline)


def problem_in(outcome: bytes) -> str | None:
    words = outcome.removeprefix(_FAILED).decode(errors="replace")[: limits.PROBLEM_LENGTH]
    return None if outcome == _SENT else words


def _failure(problem: str) -> bytes:
    return _FAILED + problem.encode(errors="replace")


def _once(path: Path, send: Callable[[], bytes], agent: socket.socket) -> bytes:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as receipt:
        fcntl.flock(receipt, fcntl.LOCK_EX)
        if earlier := receipt.read():
            return earlier
        if select.select([agent], [], [], 0)[0]:  # it has gone; the next may be done with this try
            return b""
        _drop_old_receipts(path.parent)
        receipt.write(_failure(CUT_SHORT))  # which also takes the room, on a disk that is filling
        outcome = send()
        with suppress(OSError):  # the agent is told all the same
            os.pwrite(receipt.fileno(), outcome, 0)
            receipt.truncate(len(outcome))
            os.fsync(receipt.fileno())
            sync_folder(path.parent)
        return outcome


def _drop_old_receipts(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEEP_SECONDS:
                path.unlink()


def _send(letter: int, account: Account, home: list[str], seconds: float) -> bytes:
    """The sender takes the user's ids itself, since the user may be unable to read our code."""
    ids = [account.uid, account.gid, *os.getgrouplist(account.name, account.gid)]
    with TemporaryFile(dir="/dev/shm") as said:
        sender = subprocess.Popen(
            own_command(_SENDER, *home, *map(str, ids)),
            stdin=letter,
            stdout=said,
            start_new_session=True,
        )
        try:
            status = sender.wait(seconds)
        except subprocess.TimeoutExpired:
            processes.signal_each(processes.beneath(), signal.SIGKILL)
            return _failure(f"it took more than {seconds:g}s, and was killed")
        problem = os.pread(said.fileno(), limits.PROBLEM_LENGTH, 0).decode(errors="replace").strip()
    return _failure(problem or CUT_SHORT) if status else _SENT


def _end_leftovers(deadline: float) -> None:
    """They have the rest of the time, since `sendmail` leaves its work to a daemon of its own."""
    while processes.reap().has_more and time.monotonic() < deadline + processes.STUCK_SECONDS:
        if time.monotonic() >= deadline:
            processes.signal_each(processes.beneath(), signal.SIGKILL)
        time.sleep(_POLL_SECONDS)
