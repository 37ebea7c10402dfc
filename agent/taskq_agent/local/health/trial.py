"""The trial process. It does what a launch needs of the node, and then of one user.

It names each thing before it touches it, so that the agent can say what hangs.
"""

import errno
import json
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from functools import partial

from taskq_agent.account import Account
from taskq_agent.local.forks import fork
from taskq_agent.local.logs.reserve import check_room
from taskq_agent.local.terms import LAUNCH_SECONDS
from taskq_agent.local.user_files import Files
from taskq_protocol.host.spawning import end_with_parent, set_process_name

ROUTINE = "routine"

_DISK_SECONDS = 5.0
_SPOOL_BYTES = 32 << 10  # a claim with a large environment, and its record


def main(arguments: list[str]) -> None:
    set_process_name("taskq-trial")
    end_with_parent(signal.SIGKILL)
    spool, logs, only_user, devices, occasion, *user = arguments
    guarded = json.loads(devices)
    if only_user:  # with no one else to serve, a fault of that user's folder is the node's
        logs = os.path.join(logs, only_user)
    # Only a launch makes folders, so that nothing grows back in a home that was deleted.
    make = occasion != ROUTINE
    agent = socket.socket(fileno=0)

    def step(what: str, action: Callable[[], object], seconds: float, users: bool = False) -> None:
        verdict = {"problem": f"{what}: it does not answer", "users": users, "unless_in": seconds}
        agent.send(json.dumps(verdict).encode())
        try:
            action()
        except (OSError, RuntimeError) as error:
            if make or not isinstance(error, FileNotFoundError):
                problem = f"{what}: {getattr(error, 'strerror', None) or error}"
                agent.send(json.dumps({"problem": problem, "users": users}).encode())
                raise SystemExit from None

    step("cannot start processes", _start_processes, LAUNCH_SECONDS)
    step(f"cannot write its spool {spool}", lambda: _write_spool(spool, make), _DISK_SECONDS)
    write_logs = partial(_write_logs, logs, guarded, make=make, private=bool(only_user))
    step(f"cannot write logs in {logs}", write_logs, _DISK_SECONDS)
    if user:
        account = Account.from_arguments(user)
        step("cannot use the directory of users", lambda: _look_up(account), LAUNCH_SECONDS)
        if account.log_folder:
            what = f"cannot write logs in {account.log_folder}"
            step(what, lambda: _write_as(account, guarded), 2 * _DISK_SECONDS, users=True)
    agent.send(b"{}")


def _start_processes() -> None:
    """As many at once as a keeper: itself, its watchdog and the job."""
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    os.waitpid(fork(lambda: 0), 0)


def _write_spool(spool: str, make: bool) -> None:
    if make:
        os.makedirs(os.path.dirname(spool), 0o700, exist_ok=True)
        os.makedirs(spool, 0o700, exist_ok=True)
    with tempfile.TemporaryFile(dir=spool) as file:
        check_room(file.fileno(), guarded=False)  # a keeper cannot use the blocks kept for root
        file.write(bytes(_SPOOL_BYTES))


def _write_logs(logs: str, guarded: list[int], *, make: bool, private: bool) -> None:
    if make:
        os.umask(0o022)
        os.makedirs(logs, 0o700 if private else 0o755, exist_ok=True)
    try:
        with tempfile.TemporaryFile(dir=logs, buffering=0) as file:
            _write(file.fileno(), guarded)
    except OSError as error:
        # The users' folders may have been made for an agent that cannot make them, as on NFS.
        barred = error.errno in (errno.EACCES, errno.EPERM, errno.EDQUOT)
        if not barred or private or not os.listdir(logs):
            raise


def _look_up(account: Account) -> None:
    Account.look_up(account.name, "", "")
    os.getgrouplist(account.name, account.gid)


def _write_as(account: Account, guarded: list[int]) -> None:
    files = Files(account)
    path = files.own(f".trial-{os.urandom(4).hex()}")
    descriptor = files.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    files.remove(path)
    _write(descriptor, guarded)
    os.close(descriptor)


def _write(descriptor: int, guarded: list[int]) -> None:
    check_room(descriptor, guarded=os.fstat(descriptor).st_dev in guarded)
    os.write(descriptor, b"\n")
