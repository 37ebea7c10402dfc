"""Running the shell text of config.toml as the agent's user, and showing what it printed."""

import os
import re
import select
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

_READ_BYTES = 64 << 10
_LOOK_SECONDS = 0.02
_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_SYSTEMDS = ("NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC")


class SiteShell:
    """In a session of its own. It is the shell that is waited for, not what holds its output."""

    def __init__(self, text: str, environment: Mapping[str, str] | None = None) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", text],
            cwd="/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self.pid, self._pipes = self._process.pid, [self._process.stdout.fileno()]

    @property
    def status(self) -> int | None:
        """As `output` last saw it: None while it runs, and negative for a signal."""
        return self._process.returncode

    def output(self, until: Callable[[], bool]) -> Iterator[bytes]:
        """Or until the shell has ended."""
        last = False
        while not last:
            last = self._process.poll() is not None or until()
            if select.select(self._pipes, [], [], 0 if last else _LOOK_SECONDS)[0]:
                data = os.read(self._pipes[0], _READ_BYTES)
                self._pipes = self._pipes if data else []
                yield data

    def discard_further_output(self) -> None:
        """Or else what it left in the background would die of SIGPIPE once we have gone."""
        for pipe in self._pipes:
            if select.select([pipe], [], [], 0)[0] and not os.read(pipe, _READ_BYTES):
                continue
            with suppress(OSError):
                subprocess.Popen(
                    ["/bin/sh", "-c", "command -p cat"],
                    cwd="/",
                    stdin=pipe,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )

    def signal(self, number: signal.Signals) -> None:
        with suppress(OSError):
            os.killpg(self.pid, number)


def agents_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _SYSTEMDS}


def describe_status(status: int) -> str:
    return f"exited with code {status}" if status >= 0 else f"was killed by signal {-status}"


def plain_lines(output: bytes) -> Iterator[str]:
    """They are shown on other people's terminals, so they must be only text."""
    for line in _ESCAPES.sub("", output.decode(errors="replace")).splitlines():
        if shown := "".join(each if each.isprintable() else " " for each in line).strip():
            yield shown
