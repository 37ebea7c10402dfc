"""The folder on the other side that holds a user's scripts, traces and logs."""

import math
import posixpath
from collections.abc import Iterable, Mapping
from functools import cached_property
from shlex import join, quote

from taskq_agent.log_pieces import read_piece
from taskq_agent.relays.backends.shell import Shell
from taskq_agent.relays.backends.traces import Trace, read_traces
from taskq_agent.relays.calls import Tidy
from taskq_protocol.attempts import FetchLog, Launch, LogData

_NAMES_A_COMMAND = 500
_READ_TRACES = "date +%s.%N; find . -name '*.trace' -exec grep -a '' /dev/null {} + || :"


class Folder:
    def __init__(self, shell: Shell, parent: str, name: str) -> None:
        self._shell, self._given = shell, posixpath.join(parent, name)

    @cached_property
    def _home(self) -> str:
        return self._shell.must('printf %s "$HOME"', "find the home folder").text

    @property
    def path(self) -> str:
        return self.absolute(self._given)

    @property
    def attempts(self) -> str:
        return f"{self.path}/attempts"

    def absolute(self, path: str) -> str:
        """There, `~` and a relative path both start from the home folder."""
        if path.startswith("/"):
            return path
        return posixpath.join(self._home, path.removeprefix("~").lstrip("/"))

    def log_of(self, launch: Launch) -> str:
        return f"{self.path}/logs/{launch.job}.{launch.attempt}.log"

    def write(self, scripts: Mapping[str, str]) -> None:
        """Scripts hold environments, so no one else may own or enter the folder."""
        path = quote(self.path)
        lines = [
            f"set -e; umask 077; mkdir -p {path}",
            f"[ -O {path} ] || {{ echo it belongs to someone else >&2; exit 1; }}",
            f"cd {path}; mkdir -p attempts logs",
            *(f"printf %s {quote(text)} >attempts/{key}.sh" for key, text in scripts.items()),
        ]
        self._shell.must("\n".join(lines), f"write in {self.path}")

    def traces(self, fence: Iterable[str] = ()) -> dict[str, Trace]:
        """First claims the attempts in `fence`, unless their jobs have. NFS caches no mkdir."""
        attempts = quote(self.attempts)
        claims = "".join(
            f"mkdir {key}.claim 2>/dev/null && echo fenced >>{key}.trace\n" for key in fence
        )
        script = f"umask 077; mkdir -p {attempts} && cd {attempts} || exit\n{claims}{_READ_TRACES}"
        return read_traces(self._shell.must(script, f"read {self.attempts}").text)

    def tidy(self, order: Tidy) -> None:
        # Scripts go before claims, so that a job that comes late finds nothing to run.
        paths = [f"attempts/{k}.{kind}" for kind in ("sh", "trace", "claim") for k in order.keys]
        paths += [f"logs/{name}" for name in order.logs]
        lines = [f"cd {quote(self.path)} 2>/dev/null || exit 0", "set -e"]
        lines += [f"rm -rf {join(some)}" for some in in_groups(paths)]
        if order.logs_older_than is not None:
            minutes = math.ceil(order.logs_older_than / 60)
            lines.append(f"find logs -name '[0-9]*.log' -mmin +{minutes} -exec rm {{}} + || :")
        self._shell.must("\n".join(lines), f"tidy {self.path}")

    def read_log(self, order: FetchLog) -> LogData:
        path, what = quote(order.log.path), f"read {order.log.path}"
        size = f"if [ -f {path} ] || [ ! -e {path} ]; then wc -c <{path}; else echo 0; fi"

        def read(count: int, start: int) -> bytes:
            return self._shell.must(f"tail -c +{start + 1} <{path} | head -c {count}", what).data

        return read_piece(order, int(self._shell.must(size, what).data), read)


def in_groups(words: list[str]) -> list[list[str]]:
    """Few enough in each for one command line."""
    return [words[at : at + _NAMES_A_COMMAND] for at in range(0, len(words), _NAMES_A_COMMAND)]
