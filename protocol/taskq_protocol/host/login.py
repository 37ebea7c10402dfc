"""The variables that this process's user would have after logging in. Part of the keeper too."""

import os
import pwd
import re
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from taskq_protocol.host.proc import variables_in
from taskq_protocol.values.job_variables import RESERVED, STANDARD_PATH
from taskq_protocol.values.temporary import new_name

PATIENCE_SECONDS = 60.0

_SHELLS = r"(a|ba|da|k|mk|z|t?c|fi)?sh[\d.-]*"
_OF_PAM = ("/etc/environment", "/etc/default/locale")
_OF_THAT_SHELL = {"PWD", "OLDPWD", "SHLVL", "_", "PS1"}
_LOOK_SECONDS = 0.05


class LoginFailed(Exception):
    pass


def login_variables(
    bide: Callable[[], None] = lambda: None, patience: float = PATIENCE_SECONDS
) -> dict[str, str]:
    """`bide` is called often while the profile runs, and may raise."""
    try:
        start = _before_the_profile()
        os.mkdir(folder := f"/tmp/{new_name()}", 0o700)
        path = f"{folder}/variables"
        try:
            data = _ask_the_shell(start, path, bide, patience)
        finally:
            with suppress(OSError):
                os.unlink(path)
            with suppress(OSError):
                os.rmdir(folder)
    except (OSError, KeyError) as error:
        raise LoginFailed(f"cannot start your login shell: {error}") from None
    left_out = RESERVED | _OF_THAT_SHELL
    return {name: value for name, value in variables_in(data).items() if name not in left_out}


def _before_the_profile() -> dict[str, str]:
    account = pwd.getpwuid(os.geteuid())
    shell, variables = account.pw_shell, {"PATH": STANDARD_PATH}
    if not (re.fullmatch(_SHELLS, os.path.basename(shell)) and os.access(shell, os.X_OK)):
        shell = "/bin/sh"  # nodes often refuse logins, with `nologin`
    for path in _OF_PAM:
        with suppress(OSError), open(path, errors="surrogateescape", encoding="utf-8") as file:
            found = re.findall(r"""(?m)^(?:export )?(\w+)=(["']?)(.*)\2$""", file.read())
            variables |= {name: value for name, _, value in found}
    names = dict.fromkeys(("USER", "LOGNAME"), account.pw_name)
    return variables | names | {"HOME": account.pw_dir, "SHELL": shell}


def _ask_the_shell(
    variables: dict[str, str], path: str, bide: Callable[[], None], patience: float
) -> bytes:
    """First as an interactive one, since `conda init` and its kin write where only those read.

    A profile may exec another shell, which then reads standard input. So does csh, at a login.
    """
    shell, deadline = variables["SHELL"], time.monotonic() + patience
    name, report = f"-{os.path.basename(shell)}", f" exec /bin/cat /proc/self/environ >{path}"
    ways = [([name, "-i", "-c", report], ""), ([name], "\n" * 16 + f"{report}\n")]
    for command, typed in ways[name.endswith("csh") :]:
        if not _run(command, variables, _file_with(typed, f"{path}.input"), bide, deadline):
            raise LoginFailed(f"your login shell, {shell}, took over {patience:g} s to start")
        with suppress(FileNotFoundError), open(path, "rb") as file:
            if data := file.read():
                return data
    raise LoginFailed(f"the profile of your login shell, {shell}, ends that shell")


def _file_with(text: str, path: str) -> BinaryIO:
    """It keeps no name. Not every Python has `os.memfd_create`."""
    with open(path, "xb") as file:
        file.write(text.encode())
    try:
        return open(path, "rb")
    finally:
        os.unlink(path)


def _run(
    command: list[str],
    variables: dict[str, str],
    stdin: BinaryIO,
    bide: Callable[[], None],
    deadline: float,
) -> bool:
    """Returns whether it ended in time."""
    with stdin:
        shell = subprocess.Popen(
            command,
            executable=variables["SHELL"],
            env=variables,
            cwd=variables["HOME"] if os.access(variables["HOME"], os.X_OK) else "/",
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, ()),
        )
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(_LOOK_SECONDS)
                return True
            bide()
        return False
    finally:
        if shell.returncode is None:
            os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
