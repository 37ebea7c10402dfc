"""The sender process, which an agent's courier starts. It becomes the user, and sends one letter.

The letter is its standard input. If it fails, it says why on its standard output.
"""

import json  # noqa: F401  (as much as can be is loaded while our files can surely be read)
import os
import subprocess
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from tempfile import TemporaryFile

from taskq import Diagnosis, JobInfo, TaskqError
from taskq.connection import Connection
from taskq.diagnosis import diagnose
from taskq.discovery import Route
from taskq.notifying import services
from taskq.notifying.screening import without_secrets
from taskq.submit.command import shell_argv
from taskq_cli.notices.wording import message_for
from taskq_cli.output import to_json
from taskq_protocol.errors import BrokerUnavailable, NotReady
from taskq_protocol.host import config  # noqa: F401  (likewise)
from taskq_protocol.host.accounts import user_name
from taskq_protocol.host.home import Home
from taskq_protocol.host.login import login_variables
from taskq_protocol.host.spawning import set_process_name
from taskq_protocol.messages.notices import TEST, Letter
from taskq_protocol.messages.requests import BrokerInfo, Ping
from taskq_protocol.messages.specs import DEFAULT_PRIORITY
from taskq_protocol.values import job_variables, targets
from taskq_protocol.values.homes import rehomed
from taskq_protocol.wire import head_dealer  # noqa: F401  (likewise)
from taskq_protocol.wire.codec import unpack

_LOG_SECONDS = 20.0  # for a broker or an agent that is restarting
_PASSING_PROBLEMS = ("does not answer", "is unreachable", "is slow to read the log")
_OUTPUT_BYTES = 4096


def main(arguments: list[str]) -> None:
    set_process_name("taskq-notice")
    home, (uid, gid, *groups) = Home.from_arguments(arguments[:3]), map(int, arguments[3:])
    letter = unpack(sys.stdin.buffer.read(), Letter)
    job = unpack(letter.job, JobInfo) if letter.job else _sample(uid, letter.cwd)
    is_command = letter.target.startswith(targets.COMMAND)
    if not is_command:
        services.load()
    if uid != os.geteuid():
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    try:
        job.diagnosis = _diagnosis(home, job) if letter.occasion == "fail" else None
        os.environ.clear()
        os.environ.update(_environment(letter, job))
        if is_command:
            problem = _run(letter, job)
        else:
            problem = services.send(letter.target, *message_for(letter.occasion, job))
    except Exception as error:
        problem = without_secrets(f"{type(error).__name__}: {error}", letter.target)
    os.write(1, (problem or "").encode(errors="replace"))
    os._exit(bool(problem))  # a library's thread must not keep what has been sent from counting


def _sample(uid: int, cwd: str) -> JobInfo:
    now = datetime.now(UTC)
    return JobInfo(
        id="0",
        name=TEST,
        user=user_name(uid),
        state="succeeded",
        command=["true"],
        cwd=cwd,
        priority=DEFAULT_PRIORITY,
        gpus=0,
        exit_code=0,
        submitted_at=now,
        started_at=now,
        ended_at=now,
    )


def _diagnosis(home: Home, job: JobInfo) -> Diagnosis | None:
    """As `show` would give it. Word without the log is better than none."""
    connection = Connection(Route(home), timeout=_LOG_SECONDS / 4, notify=lambda _: None)
    deadline = time.monotonic() + _LOG_SECONDS
    while True:
        try:
            connection.call_patiently(Ping(), BrokerInfo, deadline)
            found = diagnose(connection, job)
            may_pass = bool(found and (found.log_problem or "").endswith(_PASSING_PROBLEMS))
        except TaskqError as error:
            found = Diagnosis(job=job.id, log_problem=error.message)
            may_pass = isinstance(error, BrokerUnavailable | NotReady)
        if not may_pass or time.monotonic() > deadline:
            return found
        time.sleep(1)


def _environment(letter: Letter, job: JobInfo) -> dict[str, str]:
    return (
        (login_variables() if letter.away_home else {})
        | letter.environment
        | {
            job_variables.JOB_ID: job.id,
            job_variables.EVENT: letter.occasion,
            job_variables.VISIBLE_DEVICES: "",  # the job's GPUs may be another's by now
        }
    )


def _run(letter: Letter, job: JobInfo) -> str | None:
    """The shell reads its text from a file, since every user can read its arguments."""
    # Not in the user's home, where a relative path could name something else.
    with suppress(OSError):
        os.chdir(rehomed(letter.cwd, letter.away_home, os.path.expanduser("~")))
    script = _in_memory(letter.target.removeprefix(targets.COMMAND))
    is_test = letter.occasion == TEST
    output = _in_memory("") if is_test else subprocess.DEVNULL
    status = subprocess.call(
        [shell_argv("")[0], f"/proc/self/fd/{script}"],
        stdin=_in_memory(to_json(job, one_line=True) + "\n"),
        stdout=output,
        stderr=output,
        pass_fds=[script],
        umask=letter.umask,
    )
    if not status:
        return None
    problem = f"exited with code {status}" if status > 0 else f"killed by signal {-status}"
    # What it prints may hold a secret from a file or a variable, so it is never stored.
    if is_test and (last := _last_line(output)):
        last = last.removeprefix(f"/proc/self/fd/{script}: ")
        problem += f": {without_secrets(last, letter.target)}"
    return problem


def _in_memory(text: str) -> int:
    with TemporaryFile(dir="/dev/shm") as file:
        file.write(text.encode(errors="surrogateescape"))
        file.seek(0)
        return os.dup(file.fileno())


def _last_line(descriptor: int) -> str:
    start = max(0, os.fstat(descriptor).st_size - _OUTPUT_BYTES)
    text = os.pread(descriptor, _OUTPUT_BYTES, start).decode(errors="replace")
    return text.strip().rpartition("\n")[2]
