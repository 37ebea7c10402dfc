"""The process that runs one hook, unless the attempt's receipt says that it has been begun.

It outlives the agent, and so keeps the time itself. A second one waits, and gives its verdict.
"""

import json
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from taskq_agent import processes
from taskq_agent.lines import MESSAGE_BYTES
from taskq_agent.local.hooks import receipts
from taskq_agent.local.hooks.receipts import Receipt, began, ended
from taskq_agent.local.site_text import SiteShell, describe_status, plain_lines
from taskq_protocol.host.spawning import set_process_name

PROLOG, EPILOG = "prolog", "epilog"
STOP = b"stop"
GRACE_SECONDS = 5.0

_KEPT_BYTES = 8 << 10


class Task(NamedTuple):
    hook: str
    text: str  # empty if there is only the receipt to write
    seconds: float
    shown_seconds: str
    receipt: str
    subject: dict[str, Any]  # all that a later agent needs for the epilog
    variables: dict[str, str]
    boot: str


class Verdict(NamedTuple):
    problem: str | None = None  # reads on from "the prolog "
    lines: tuple[str, ...] = ()  # the last of its output
    ran: bool = True


def main(arguments: list[str]) -> None:
    set_process_name("taskq-hook")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    with socket.socket(fileno=0) as agent:
        if message := agent.recv(MESSAGE_BYTES):
            task = Task(*json.loads(message))
            verdict = _prolog(task, agent) if task.hook == PROLOG else _epilog(task)
            with suppress(OSError):
                agent.send(json.dumps(verdict).encode())


def _prolog(task: Task, agent: socket.socket) -> Verdict:
    """None runs without a durable receipt, or else its epilog could be forgotten."""
    try:
        receipt = Receipt(Path(task.receipt))
        if began(EPILOG) in receipt.fields:  # its launch was sent again, to a new agent
            receipt.empty()
        if earlier := _earlier(task, receipt):
            return earlier
        if _word_from(agent) is not None:
            return Verdict(ran=False)
        _begin(task, receipt)
    except OSError as error:
        return Verdict(f"cannot be noted in {task.receipt}: {error.strerror}", ran=False)
    return _run(task, receipt, stopped=lambda: _word_from(agent) == STOP)


def _epilog(task: Task) -> Verdict:
    """A disk that takes no receipt is no reason to leave the node as the job left it."""
    receipt = None
    with suppress(OSError):
        receipt = Receipt(Path(task.receipt))
        _end_if_abandoned(PROLOG, task.boot, receipt)
        if earlier := _earlier(task, receipt):
            return earlier
        _begin(task, receipt)
    return _run(task, receipt, stopped=lambda: False)


def _earlier(task: Task, receipt: Receipt) -> Verdict | None:
    if verdict := receipt.fields.get(ended(task.hook)):
        return Verdict(*verdict)
    if began(task.hook) not in receipt.fields:
        return None
    _end_if_abandoned(task.hook, task.boot, receipt)
    rebooted = receipt.fields[began(task.hook)] != task.boot
    return Verdict(f"was cut short: {'the machine restarted' if rebooted else 'it was killed'}")


def _end_if_abandoned(hook: str, boot: str, receipt: Receipt) -> None:
    """Its runner was killed, so nothing else would hold it to its timeout."""
    fields = receipt.fields
    if fields.get(began(hook)) == boot and ended(hook) not in fields:
        shell = processes.Process(*fields.get(f"{hook}_shell", processes.NO_PROCESS))
        with suppress(OSError):
            if shell.alive:
                os.killpg(shell.pid, signal.SIGKILL)


def _begin(task: Task, receipt: Receipt) -> None:
    receipt.note(
        {"version": receipts.VERSION, "subject": task.subject, began(task.hook): task.boot}
    )
    receipt.sync()


def _run(task: Task, receipt: Receipt | None, stopped: Callable[[], bool]) -> Verdict:
    def note(name: str, value: object) -> None:
        with suppress(OSError):
            if receipt:
                receipt.note({name: value})

    verdict = Verdict()
    if task.text:
        try:
            shell = SiteShell(task.text, os.environ | task.variables)
        except OSError as error:
            verdict = Verdict(f"cannot be run: {error.strerror}")
        else:
            note(f"{task.hook}_shell", processes.child(shell.pid))
            verdict = _follow(task, shell, stopped)
    note(ended(task.hook), verdict)
    return verdict


def _follow(task: Task, shell: SiteShell, stopped: Callable[[], bool]) -> Verdict:
    output = b""

    def read_for(seconds: float, or_until: Callable[[], bool]) -> bool:
        """Returns whether the time ran out."""
        nonlocal output
        deadline = time.monotonic() + seconds
        for data in shell.output(lambda: time.monotonic() > deadline or or_until()):
            output = (output + data)[-_KEPT_BYTES:]
        return time.monotonic() > deadline

    is_late = read_for(task.seconds, stopped)
    if shell.status is None:
        problem: str | None = f"timed out after {task.shown_seconds}" if is_late else None
        shell.signal(signal.SIGTERM)
        read_for(GRACE_SECONDS, lambda: False)
        shell.signal(signal.SIGKILL)
    else:
        problem = describe_status(shell.status) if shell.status else None
        shell.discard_further_output()
    return Verdict(problem, tuple(plain_lines(output)))


def _word_from(agent: socket.socket) -> bytes | None:
    """Empty once it has gone."""
    try:
        return agent.recv(len(STOP), socket.MSG_DONTWAIT | socket.MSG_PEEK)
    except BlockingIOError:
        return None
    except OSError:
        return b""
