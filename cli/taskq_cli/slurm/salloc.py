"""`salloc`: a job that holds its nodes while a command, or a shell, runs here."""

import os
import pwd
import signal
import subprocess
from contextlib import ExitStack, suppress
from functools import partial
from tempfile import TemporaryDirectory
from threading import Event, Thread

from taskq import Client, TaskqError
from taskq.shell import console
from taskq_cli.slurm.errors import Failure, error, say
from taskq_cli.slurm.getopt import Given, Options
from taskq_cli.slurm.steps.allocating import Allocation, allocated
from taskq_cli.slurm.steps.options import Settings
from taskq_cli.slurm.steps.requesting import patience_of
from taskq_cli.slurm.steps.shaping import value_of
from taskq_cli.slurm.submitting import DECLARED, sbatch_options
from taskq_cli.slurm.version import answers_about_itself
from taskq_protocol.host.proc import first_variables
from taskq_protocol.host.spawning import own_command, shell_status
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.slurm.launcher_folder import ENTRY, first_on, make_launchers
from taskq_protocol.slurm.sbatch import overlaid
from taskq_protocol.slurm.variables import sbatch_variables, yielding_to
from taskq_protocol.values.job_variables import STANDARD_PATH

_MANUAL = """\
Usage: salloc [OPTION]... [COMMAND [ARGUMENT]...]

Holds a job's nodes while COMMAND, or a shell, runs here. srun starts tasks on them.
taskq's manual lists the options, under "Coming from Slurm".
"""
_OWN = "bell no-bell no-shell I,immediate=? K,kill-command=? x11=?"
_NOT_OF_THE_JOB = ("bell", "no-bell", "no-shell", "immediate", "kill-command", "quiet", "verbose")
_ONLY_OF_SBATCH = {
    *("array", "batch", "error", "export", "export-file", "get-user-env", "ignore-pbs", "input"),
    *("no-requeue", "open-mode", "output", "parsable", "propagate", "requeue", "test-only"),
    *("wait", "wrap"),
}


def run(arguments: list[str]) -> int:
    given = Options(_declared()).read(arguments, stop_at_operand=True, code=255)
    typed = given.by_name()
    if answers_about_itself(typed, _MANUAL):
        return 0
    if "x11" in typed:
        raise Failure("--x11 is not supported by taskq")
    inform = (lambda _: None) if "quiet" in typed else say
    last_signal = value_of(typed, "kill-command", _signal_number)
    command = given.operands or [_login_shell()]
    asked = sbatch_options(Given([it for it in given.pairs if it[0] not in _NOT_OF_THE_JOB]))

    def on_waiting(id: str) -> None:
        inform(f"Pending job allocation {id}")
        inform(f"job {id} queued and waiting for resources")

    options = overlaid(yielding_to(_from_variables(), asked), asked)
    with allocated(options, command, "salloc", patience_of(typed), on_waiting) as allocation:
        if allocation.waited:
            inform(f"job {allocation.number} has been allocated resources")
        inform(f"Granted job allocation {allocation.number}")
        if "no-shell" in typed:
            allocation.guard.dismiss()
            return 0
        is_over = Event()
        code = _run(allocation, command, typed.get("chdir"), last_signal, is_over)
        if not is_over.is_set():
            is_over.set()
            inform(f"Relinquishing job allocation {allocation.number}")
            allocation.release(code)
        return code


def _declared() -> str:
    shared = (
        it for it in DECLARED.split() if it.rstrip("=?").split(",")[-1] not in _ONLY_OF_SBATCH
    )
    return " ".join([*shared, _OWN])


def _from_variables() -> Settings:
    """SALLOC_PARTITION and the like, which are named as sbatch's are."""
    as_sbatchs = {
        name.replace("SALLOC_", "SBATCH_", 1): value
        for name, value in os.environ.items()
        if name.startswith("SALLOC_")
    }
    return {k: v for k, v in sbatch_variables(as_sbatchs).items() if k not in _ONLY_OF_SBATCH}


def _signal_number(text: str) -> int:
    name = "TERM" if text == "true" else text.upper().removeprefix("SIG")
    try:
        return signal.Signals(int(name)) if name.isdigit() else signal.Signals[f"SIG{name}"]
    except KeyError:
        raise ValueError(text) from None


def _login_shell() -> str:
    with suppress(KeyError):
        return os.environ.get("SHELL") or pwd.getpwuid(os.geteuid()).pw_shell or "/bin/sh"
    return "/bin/sh"


def _run(
    allocation: Allocation,
    command: list[str],
    folder: str | None,
    last_signal: int | None,
    is_over: Event,
) -> int:
    variables = allocation.variables(first_variables())
    with ExitStack() as undo:
        launchers = make_launchers(undo.enter_context(TemporaryDirectory()), own_command(ENTRY))
        variables["PATH"] = first_on(variables.get("PATH", STANDARD_PATH), launchers)
        for number in (signal.SIGINT, signal.SIGQUIT):  # the terminal gives the command its own
            undo.enter_context(console.handling(number, lambda: None))
        try:
            child = subprocess.Popen(command, env=variables, cwd=folder)
        except OSError as problem:
            error(f'Unable to exec command "{command[0]}": {problem.strerror}')
            return 1
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
            undo.enter_context(console.handling(number, partial(child.send_signal, number)))
        Thread(target=_watch, args=(allocation, child, last_signal, is_over), daemon=True).start()
        status = child.wait()
    return shell_status(status)


def _watch(
    allocation: Allocation,
    child: "subprocess.Popen[bytes]",
    last_signal: int | None,
    is_over: Event,
) -> None:
    with suppress(TaskqError), Client() as client:
        info = client.job(allocation.job.id).wait()
        if not is_over.is_set():
            is_over.set()
            what = f"Job allocation {info.id}"
            if info.reason == EndReason.TIMEOUT:
                what = f"Job {info.id} has exceeded its time limit and its allocation"
            say(f"{what} has been revoked.")
            if last_signal:
                child.send_signal(last_signal)
