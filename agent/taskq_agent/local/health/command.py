"""The process that runs the `health_check` command, and tells the agent what came of it."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import time
from contextlib import suppress

from taskq_protocol.host.spawning import set_process_name

_KEPT_BYTES = 64 << 10
_SHOWN_CHARACTERS = 300
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def main(arguments: list[str]) -> None:
    set_process_name("taskq-health")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    text, seconds, shown_seconds = arguments
    try:
        status, output = _run(text, time.monotonic() + float(seconds))
    except OSError as error:
        problem: str | None = f"health_check cannot be run: {error.strerror}"
    else:
        problem = _problem(status, _first_line(output), shown_seconds)
    with suppress(OSError):  # a reload has replaced it
        socket.socket(fileno=0).send(json.dumps({"problem": problem}).encode())


def _run(text: str, deadline: float) -> tuple[int | None, bytes]:
    """It is the shell that is waited for, and not what else holds its output."""
    process = subprocess.Popen(
        ["/bin/sh", "-c", text],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout is not None
    pipes, output, last = [process.stdout.fileno()], b"", False
    while not last:
        last = process.poll() is not None or time.monotonic() > deadline
        if select.select(pipes, [], [], 0 if last else 0.02)[0]:
            data = os.read(pipes[0], _KEPT_BYTES)
            output += data[: _KEPT_BYTES - len(output)]
            pipes = pipes if data else []
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output


def _problem(status: int | None, line: str, seconds: str) -> str | None:
    if status == 0:
        return None
    if status is None:
        return f"health_check timed out after {seconds}" + (f": {line}" if line else "")
    how = f"exited with code {status}" if status > 0 else f"was killed by signal {-status}"
    return f"health_check failed: {line}" if line else f"health_check {how}"


def _first_line(output: bytes) -> str:
    """It is shown on other people's terminals, so it must be only text."""
    for line in _ESCAPES.sub("", output.decode(errors="replace")).splitlines():
        if shown := "".join(each if each.isprintable() else " " for each in line).strip():
            return shown[:_SHOWN_CHARACTERS]
    return ""
