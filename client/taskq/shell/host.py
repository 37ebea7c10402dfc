"""The job's first process: it runs the shell on the caller's terminal, while there is a caller.

When it exits, the keeper ends whatever is left, as for any job.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

from taskq.shell import handover
from taskq_protocol.host.namespaces import ENTRANCE_VARIABLE, Entrance
from taskq_protocol.host.proc import first_variables
from taskq_protocol.host.spawning import set_process_name, shell_status

# A caller who was stopped with Ctrl-Z while they waited must not keep the GPUs.
_ANSWER_SECONDS = 30.0
# For a shell to save its history, and to pass the hang-up on.
_HANG_UP_SECONDS = 2.0
_CANNOT_RUN = 127


def main(arguments: list[str]) -> None:
    name, *command = arguments
    set_process_name("taskq-shell")
    try:
        link, terminal = handover.fetch(name, _ANSWER_SECONDS)
    except OSError:
        sys.exit("the `taskq shell` that asked for this job has gone, or does not answer")
    try:
        shell = _start(command, terminal)
    except OSError as error:
        for descriptor in (terminal, 2):
            os.write(descriptor, os.fsencode(f"cannot run {command[0]}: {error.strerror}\n"))
        sys.exit(_CANNOT_RUN)
    # An interactive shell ignores SIGTERM, and would hold the GPUs through the grace period.
    signal.signal(signal.SIGTERM, lambda *_: shell.send_signal(signal.SIGHUP))
    threading.Thread(target=_follow_caller, args=(link, shell), daemon=True).start()
    status = shell.wait()
    sys.exit(shell_status(status))


def _start(command: list[str], terminal: int) -> "subprocess.Popen[bytes]":
    environment = first_variables()
    place, withheld = json.loads(environment.pop(ENTRANCE_VARIABLE, "[null, {}]"))
    environment |= withheld

    def settle() -> None:
        os.login_tty(terminal)
        if place:
            Entrance(*place).enter()

    return subprocess.Popen(command, env=environment, preexec_fn=settle)


def _follow_caller(link: socket.socket, shell: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        link.recv(1)
    with suppress(OSError):
        os.write(2, b"the terminal hung up\n")
    shell.send_signal(signal.SIGHUP)
    with suppress(subprocess.TimeoutExpired):
        shell.wait(_HANG_UP_SECONDS)
    os._exit(128 + signal.SIGHUP)
