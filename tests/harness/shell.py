"""The `taskq` command, as a user types it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE

from tests.harness import forking

TASKQ = Path(sys.executable).with_name("taskq")

_SECONDS = 90


class Shell:
    """Runs commands against one home, as this user or as `account`."""

    def __init__(self, sandbox, home, *, account=None, executable=None):
        self.sandbox = sandbox
        self.home = home
        self.cwd = sandbox.work
        self.account = account
        self.executable = executable or (account.taskq if account else TASKQ)
        self.env = {"TASKQ_HOME": str(home)}  # on top of os.environ; None removes a variable
        self.machine = None  # to run on, if not this one

    def start(self, *arguments, env=None, **options):
        """A running `taskq ARGUMENTS`, with pipes of bytes. `options` go to Popen."""
        changes = (self.account.env if self.account else {}) | self.env | (env or {})
        variables = {
            key: value for key, value in (os.environ | changes).items() if value is not None
        }
        defaults = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "cwd": self.cwd}
        if self.account:
            defaults |= {"user": self.account.uid, "group": self.account.gid, "extra_groups": []}
        words = [word if isinstance(word, bytes) else str(word) for word in arguments]
        is_usual = self.executable == (self.account.taskq if self.account else TASKQ)
        may_fork = self.sandbox.may_fork and is_usual and not self.machine
        return (forking.start if may_fork else subprocess.Popen)(
            [*(self.machine.prefix if self.machine else ()), self.executable, *words],
            env=variables,
            **{"start_new_session": True} | defaults | options,
        )

    def taskq(self, *arguments, check=True, input=None, **options):
        """A finished `taskq ARGUMENTS`, with text output. With `check` it must exit 0."""
        __tracebackhide__ = True
        if input is not None:
            options["stdin"], input = PIPE, os.fsencode(input)
        process = self.start(*arguments, **options)
        stdout, stderr = (os.fsdecode(data or b"") for data in process.communicate(input, _SECONDS))
        assert "Traceback" not in stderr, stderr
        assert not check or process.returncode == 0, f"exit {process.returncode}: {stdout}{stderr}"
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def submit(self, *arguments, **options):
        """The id that `taskq submit ARGUMENTS` prints."""
        return self.taskq("submit", *arguments, **options).stdout.strip()

    def json(self, *arguments, **options):
        return json.loads(self.taskq(*arguments, "--json", **options).stdout)
