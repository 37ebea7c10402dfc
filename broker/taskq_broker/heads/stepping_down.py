"""Ending a term by starting the program afresh in the same process.

That works from any thread, whatever the others are doing. It closes every socket at once, which
also ends the children and their streams, and no state is carried into the next term.
"""

import logging
import os
import signal
from contextlib import suppress
from typing import NoReturn

from taskq_protocol.host.daemons import ReloadSignal

log = logging.getLogger(__name__)


class Restart:
    def __init__(
        self, command: list[str], environment: dict[str, str], signals: ReloadSignal
    ) -> None:
        self._command, self._environment, self._signals = command, environment, signals

    def __call__(self, why: str) -> NoReturn:
        try:
            log.error("stepping down: %s", why)
            if not self._signals.received:
                # It would end a process that has no handler yet.
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
                os.execve(self._command[0], self._command, self._environment)
        except OSError as error:
            log.error("cannot start afresh: %s", error)
        finally:
            os._exit(0 if self._signals.received else 1)


def reap_children() -> None:
    """Those of the last term."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
