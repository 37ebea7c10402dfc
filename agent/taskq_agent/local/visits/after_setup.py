"""The variables that `--setup` has left, which its shell tells the keeper through a named pipe.

A file would put the job's secrets on disk, and /proc loses them when a program sets its title.
"""

import os
from contextlib import suppress

from taskq_protocol.host.proc import variables_in
from taskq_protocol.values.job_variables import RESULT

_NAME = ".taskq-variables"
_PIECE_BYTES = 1 << 20
_MOST_BYTES = 8 << 20

# Before the setup, which may change anything; and after it. `<>` waits for no reader.
FIND_PIPE = f"taskq_pipe=${{{RESULT}%/*}}/{_NAME}"
TELL_VARIABLES = r"""if [ -p "$taskq_pipe" ]; then
    { command -p cat /proc/self/environ; printf '\0\0'; } 1<>"$taskq_pipe"
    command -p rm -f "$taskq_pipe"
fi 2>/dev/null"""


class AfterSetup:
    def __init__(self, temporary_folder: str | None) -> None:
        self.variables: dict[str, str] = {}
        self._pipe: int | None = None
        self._heard = b""
        if temporary_folder:
            with suppress(OSError):
                os.mkfifo(path := f"{temporary_folder}/{_NAME}", 0o600)
                self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    @property
    def is_awaited(self) -> bool:
        return self._pipe is not None

    def listen(self) -> None:
        """It never waits."""
        with suppress(BlockingIOError):
            while self._pipe is not None:
                self._heard += os.read(self._pipe, _PIECE_BYTES)
                if self._heard.endswith(b"\0\0") or len(self._heard) > _MOST_BYTES:
                    self.variables = variables_in(self._heard)
                    self.variables.pop("_", None)
                    self.close()

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe, self._heard = None, b""
