"""The folder on the other side that holds a user's scripts, traces and logs."""

import math
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from shlex import join, quote

from taskq_agent.logs.pieces import from_copy, read_piece
from taskq_agent.relays.backends.remote import result_files
from taskq_agent.relays.backends.remote.shell import Shell
from taskq_agent.relays.backends.remote.traces import Trace, read_traces
from taskq_agent.relays.calls import Tidy, Unavailable
from taskq_protocol.host.uploads import UNFINISHED
from taskq_protocol.messages.attempts import FetchLog, Launch, LogData
from taskq_protocol.values.results import Written

_NAMES_A_COMMAND = 500
# grep exits with 1 if the files are empty, and with 2 if it cannot read one.
_READ_TRACES = """date +%s.%N
find . -maxdepth 1 -name '*.trace' -exec sh -c 'grep -a "" /dev/null "$@"; [ $? -lt 2 ]' sh {} +"""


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

    @property
    def uploads(self) -> str:
        return f"{self.path}/uploads"

    def absolute(self, path: str) -> str:
        """There, `~` and a relative path both start from the home folder."""
        if path.startswith("/"):
            return path
        return posixpath.join(self._home, path.removeprefix("~").lstrip("/"))

    def log_of(self, launch: Launch) -> str:
        return f"{self.path}/logs/{launch.job}.{launch.attempt}.log"

    def write(self, scripts: Mapping[str, str], kept: str | None = None) -> None:
        """By the key of each attempt. `kept` is the text of the user's script, which all share."""
        lines = [self.enter, f"kept={quote(kept or '')}"]
        for key, text in scripts.items():
            if kept is not None:
                lines.append(f'printf %s "$kept" >attempts/{key}.script')
            lines.append(f"printf %s {quote(text)} >attempts/{key}.sh")
        self._shell.must("\n".join(lines), f"write in {self.path}")

    @contextmanager
    def passing_file(self, name: str, text: str, within: str | None) -> Iterator[str]:
        """The path of a file that lasts for the block: `within` that folder if it can, or here."""
        paths = [posixpath.join(each, name) for each in (within, self.attempts) if each]
        script = f"""umask 077; set -C
for path in {join(paths)}; do
    if printf %s {quote(text)} >"$path"; then printf %s "$path"; exit; fi
    rm -f "$path"
done
exit 1"""
        path = self._shell.must(script, f"write in {self.path}").text
        try:
            yield path
        finally:
            with suppress(Unavailable):
                self._shell.run(f"rm -f {quote(path)}")

    def traces(self, fence: Iterable[str] = ()) -> dict[str, Trace]:
        """First claims the attempts in `fence`, unless their jobs have. NFS caches no mkdir."""
        claims = (
            f"mkdir {k}.claim 2>/dev/null && {{ echo fenced >>{k}.trace || rmdir {k}.claim; }}"
            for k in fence
        )
        script = "\n".join([self.enter, "cd attempts; set +e", *claims, _READ_TRACES])
        return read_traces(self._shell.must(script, f"read {self.attempts}").text)

    def results(self, keys: Iterable[str]) -> dict[str, Written]:
        return result_files.read_all(self._shell, self.attempts, keys)

    def tidy(self, order: Tidy) -> None:
        # Scripts go before claims, so that a job that comes late finds nothing to run.
        kinds = ("sh", "script", "trace", "claim")
        paths = [f"attempts/{key}.{kind}" for kind in kinds for key in order.keys]
        paths += [f"logs/{name}" for name in order.logs]
        lines = [f"{self._is_own} && cd {quote(self.path)} || exit 0", "set -e"]
        lines += [f"rm -rf {join(some)}" for some in in_groups(paths)]
        for name in order.copies:  # a job may have left folders that cannot be written
            copy = f"uploads/{name} uploads/{name}{UNFINISHED}"
            lines += [f"chmod -R u+rwX {copy} || :", f"rm -rf {copy} uploads/*.tar || :"]
        if order.logs_older_than is not None:
            minutes = math.ceil(order.logs_older_than / 60)
            lines.append(f"find logs -name '[0-9]*.log' -mmin +{minutes} -exec rm {{}} + || :")
        self._shell.must("\n".join(lines), f"tidy {self.path}")

    def read_log(self, order: FetchLog) -> LogData:
        if (own := from_copy(order)) and self._exists(own.log.path):
            order = own
        path, what = quote(order.log.path), f"read {order.log.path}"
        size = f"if [ -f {path} ] || [ ! -e {path} ]; then wc -c <{path}; else echo 0; fi"

        def read(count: int, start: int) -> bytes:
            return self._shell.must(f"tail -c +{start + 1} <{path} | head -c {count}", what).data

        return read_piece(order, int(self._shell.must(size, what).data), read)

    def _exists(self, path: str) -> bool:
        return bool(self._shell.must(f"[ ! -f {quote(path)} ] || echo yes", f"find {path}").data)

    @property
    def _is_own(self) -> str:
        """Others may write in the parent, and whoever made a link there can change it."""
        return f"[ ! -L {quote(self.path)} ] && [ -O {quote(self.path)} ]"

    @property
    def enter(self) -> str:
        """Scripts hold environments, so no one else may own or enter the folder."""
        return (
            f"set -e; umask 077; mkdir -p {quote(self.path)}\n"
            f"{self._is_own} || {{ echo it is a link, or belongs to someone else >&2; exit 1; }}\n"
            f"cd {quote(self.path)}; mkdir -p attempts logs"
        )


def in_groups(words: list[str]) -> list[list[str]]:
    """Few enough in each for one command line."""
    return [words[at : at + _NAMES_A_COMMAND] for at in range(0, len(words), _NAMES_A_COMMAND)]
