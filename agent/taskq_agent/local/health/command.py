"""The process that runs the `health_check` command, and tells the agent what came of it."""

import json
import signal
import socket
import time
from contextlib import suppress

from taskq_agent.local.site_text import SiteShell, describe_status, plain_lines
from taskq_protocol.host.spawning import set_process_name

_KEPT_BYTES = 64 << 10
_SHOWN_CHARACTERS = 300


def main(arguments: list[str]) -> None:
    set_process_name("taskq-health")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    text, seconds, shown_seconds = arguments
    try:
        status, output = _run(text, time.monotonic() + float(seconds))
    except OSError as error:
        problem: str | None = f"health_check cannot be run: {error.strerror}"
    else:
        line = next(plain_lines(output), "")[:_SHOWN_CHARACTERS]
        problem = _problem(status, line, shown_seconds)
    with suppress(OSError):  # a reload has replaced it
        socket.socket(fileno=0).send(json.dumps({"problem": problem}).encode())


def _run(text: str, deadline: float) -> tuple[int | None, bytes]:
    shell, output = SiteShell(text), b""
    for data in shell.output(until=lambda: time.monotonic() > deadline):
        output += data[: _KEPT_BYTES - len(output)]
    if shell.status is None:
        shell.signal(signal.SIGKILL)
    return shell.status, output


def _problem(status: int | None, line: str, seconds: str) -> str | None:
    if status == 0:
        return None
    if status is None:
        return f"health_check timed out after {seconds}" + (f": {line}" if line else "")
    return f"health_check failed: {line}" if line else f"health_check {describe_status(status)}"
