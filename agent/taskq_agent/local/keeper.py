"""The keeper process: the parent and subreaper of one attempt at a time.

Only a parent can learn an exit code, and only a subreaper can find daemonised children. It
outlives the agent, and perhaps its own code on disk, so it is small and imports all up front.
The agent hands it an attempt as descriptors: the claim, the record, and the GPUs' locks.
"""

import encodings.utf_8_sig  # noqa: F401
import os
import signal
from contextlib import closing

from taskq_agent import processes
from taskq_agent.account import Account
from taskq_agent.local.keeping.account_login import AccountLogin
from taskq_agent.local.keeping.agent_link import CHANNEL_VARIABLE, AgentLink
from taskq_agent.local.keeping.confinement import Confinement
from taskq_agent.local.keeping.kept_attempt import KeptAttempt
from taskq_agent.local.keeping.supervision import WAKE
from taskq_agent.local.keeping.temporary_folder import TemporaryFolder
from taskq_agent.local.keeping.watchdog import Watchdog
from taskq_protocol.host.spawning import adopt_orphans, close_all_but, set_process_name

_SURVIVED = {signal.SIGUSR1, signal.SIGIO, signal.SIGTERM, signal.SIGINT, signal.SIGHUP}


def main(arguments: list[str]) -> None:
    cgroups, *account = arguments
    close_all_but(0, 1, 2)
    set_process_name(processes.KEEPER_NAME)
    adopt_orphans()
    processes.mark_descendants()
    _take_signals()
    confinement = Confinement([each for each in cgroups.split("\n") if each])
    link, watchdog, files = AgentLink(os.environ.get(CHANNEL_VARIABLE)), Watchdog(), None
    login = AccountLogin()
    with closing(TemporaryFolder()) as temporary:
        while descriptors := link.next_attempt():
            attempt = KeptAttempt(link, watchdog, confinement, temporary, login, descriptors)
            files = attempt.run(Account.from_arguments(account), files)
            if files is None:
                return


def _take_signals() -> None:
    """Leaves none ignored that a job would inherit: `subprocess` restores Python's own two."""
    signal.pthread_sigmask(signal.SIG_SETMASK, WAKE | _SURVIVED)
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if number in _SURVIVED:
            signal.signal(number, lambda *_: None)
        elif signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
