"""One attempt in its keeper's hands, from the claim to the result."""

import math
import os
import signal
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from taskq_agent import processes
from taskq_agent.account import Account
from taskq_agent.local.keeping import setup
from taskq_agent.local.keeping.account_login import AccountLogin
from taskq_agent.local.keeping.agent_link import AgentLink
from taskq_agent.local.keeping.confinement import Confinement
from taskq_agent.local.keeping.dossier import Dossier
from taskq_agent.local.keeping.first_process import first_process
from taskq_agent.local.keeping.reception import Reception
from taskq_agent.local.keeping.supervision import WAKE, WAKE_SECONDS, Supervision
from taskq_agent.local.keeping.temporary_folder import TemporaryFolder
from taskq_agent.local.keeping.termination import Termination
from taskq_agent.local.keeping.watchdog import TICK_SECONDS, Touch, Watchdog
from taskq_agent.local.logs.job_log import JobLog
from taskq_agent.local.programs import LaunchFailure
from taskq_agent.local.surroundings import adjustments, open_stdin, usable_environment
from taskq_agent.local.terms import LAUNCH_SECONDS, PATH_SECONDS, deadlines
from taskq_agent.local.user_files import Files
from taskq_agent.local.visits.after_setup import AfterSetup

if TYPE_CHECKING:
    from taskq_agent.local.containers.container import Container
    from taskq_agent.local.keeping.batch_attempt import BatchAttempt

# For an agent to return with Go. The broker withdraws a silent node's placement far sooner.
_GO_SECONDS = 60.0

# How long a path may hang: the node's own, and any once time is up.
_NODES_OWN_SECONDS = 5.0
_LEAST_SECONDS = 2.0
_PATIENCE = {"users": LAUNCH_SECONDS} | dict.fromkeys(
    ("logs", "spool", "result", "clearing"), _NODES_OWN_SECONDS
)
_FROM_AWAY = "; send yours with --upload, or name one that the nodes have with --cwd"


class KeptAttempt:
    def __init__(
        self,
        link: AgentLink,
        watchdog: Watchdog,
        confinement: Confinement,
        temporary: TemporaryFolder,
        login: AccountLogin,
        descriptors: list[int],
    ) -> None:
        claim_file, record, *self._locks = descriptors
        self._link, self._watchdog, self._confinement = link, watchdog, confinement
        self._dossier = Dossier(link, claim_file, record)
        self._terms = self._dossier.terms
        self._login = login
        self._files: Files | None = None
        self._log: JobLog | None = None
        self._temporary, self._left_files = temporary, False
        self._container: Container | None = None
        self._batch: BatchAttempt | None = None
        self._after_setup = AfterSetup(None)
        self._waiting: str | None = None
        self._began = time.monotonic()
        self._started: float | None = None
        self._ending: dict[str, Any] = {}
        self._over = False  # no process of the job's is left
        watchdog.on_stall = self._on_stall

    def run(self, account: Account, files: Files | None) -> Files | None:
        """Returns the user's files, if the keeper is fit for another attempt."""
        try:
            self._touch_spool()
            self._read_claim()
            self._confinement.check()
            setup.put_first(self._dossier.claim)
            self._load_extras(self._dossier.claim)
            self._take_files(account, files)
            self._launch().wait(self._take_orders)
        except LaunchFailure as failure:
            self._watchdog.rest()
            self._ending = {"cause": failure.cause, "message": str(failure)}
        self._close()
        return None if self._ending.get("spent") else self._files

    def _load_extras(self, claim: dict[str, Any]) -> None:
        """They would slow every keeper's start. This one is new, and still has its rights."""
        self._watchdog.touch("taskq's own code", "unfit")  # a busy node is slow at it
        if claim.get("container"):
            from taskq_agent.local.containers.container import Container

            self._container = Container(claim)
        if claim.get("facts"):
            from taskq_agent.local.keeping.batch_attempt import BatchAttempt

            self._batch = BatchAttempt(claim)

    def _take_files(self, account: Account, files: Files | None) -> None:
        self._watchdog.touch(f"the log folder {account.log_folder}", "logs")
        if files and files.stale:  # only a new keeper has the right to make the folder again
            raise LaunchFailure("its log folder was replaced", "stale")
        self._files = files or Files(
            account, lambda: self._watchdog.touch("the directory of users", "users")
        )

    def _launch(self) -> Supervision:
        claim, execution, touch = self._dossier.claim, self._dossier.execution, self._watchdog.touch
        assert self._files is not None
        self._check_orders()
        self._enter_folder()
        log = self._log = JobLog(self._files, claim, touch)
        first = first_process(self._dossier, self._container, self._batch, touch, self._bide)
        touch("its folder for temporary files", "unfit")
        environment = usable_environment(claim["environment"]) | self._temporary.make(claim)
        environment |= first.variables(environment, self._temporary.path)
        steps = adjustments(execution.get("conditions"))
        with ExitStack() as opened:
            stdin = open_stdin(self._files, execution, claim["key"], touch)
            opened.callback(os.close, stdin)
            if execution.get("setup"):
                self._after_setup = AfterSetup(self._temporary.path)
            first.open(environment)
            if self._terms.wait:
                self._await_go()
            opened.callback(os.close, stdout := log.open_input())
            streams = [stdin, stdout]
            if (stderr := log.open_errors()) is not None:
                opened.callback(os.close, stderr)
                streams.append(stderr)
            steps += opened.enter_context(self._confinement.passed_on(claim))
            self._note_starting()
            interior = first.venue.interior
            reception = Reception(self._dossier, self._confinement, interior, self._after_setup)
            pid = first.start(streams, steps, reception)
            started = self._note_start(pid, log)
        return Supervision(
            pid, started, log, self._dossier, self._watchdog, self._ending, reception, self._batch
        )

    def _enter_folder(self) -> None:
        claim, execution, touch = self._dossier.claim, self._dossier.execution, self._watchdog.touch
        if execution.get("away_home") or (execution.get("batch") or {}).get("login"):
            touch("the account's home folder", "unfit")
            claim["environment"] = self._login.variables(claim, self._bide) | claim["environment"]
        os.umask(execution.get("umask", 0o022))
        touch(f"the folder {claim['cwd']}", "unfit")
        try:
            os.chdir(claim["cwd"])
        except (OSError, ValueError) as error:
            what = f"cannot enter the folder {claim['cwd']} on {claim['node']}"
            failure = LaunchFailure.of(error, what, "unfit")
            hint = _FROM_AWAY if execution.get("away_home") else ""
            raise LaunchFailure(f"{failure}{hint}", failure.cause) from None

    def _note_starting(self) -> None:
        self._touch_spool()
        try:
            self._dossier.mark_starting()
        except OSError as error:
            raise LaunchFailure.of(error, "cannot write the spool", "spool") from None
        self._check_orders()
        # It may be running by the time that we give up, so this counts as an attempt.
        program = self._dossier.claim["command"][0]
        self._watchdog.touch(f"the program {program}, or its interpreter,", "launch")

    def _note_start(self, pid: int, log: JobLog) -> float:
        self._watchdog.rest()
        self._started = time.monotonic()
        self._dossier.add("started", process=processes.child(pid), log=log.extent)
        self._touch_spool()
        self._dossier.write_last()
        return self._started

    def _check_orders(self) -> None:
        self._take_orders()
        due = deadlines(self._terms, None)
        if time.monotonic() >= due.end:
            raise LaunchFailure("", due.cause)
        if time.monotonic() > (self._terms.start_by or math.inf):
            raise LaunchFailure("it could no longer be gone in time for a booking", "stale")

    def _take_orders(self, woken: signal.struct_siginfo | None = None) -> None:
        if not self._link.takes_orders or (woken and woken.si_signo == signal.SIGUSR1):
            self._touch_spool()
            with suppress(OSError):
                self._dossier.read_claim()
        self._watchdog.rest()
        self._dossier.take_orders()

    def _read_claim(self) -> None:
        try:
            self._dossier.read_claim()
        except OSError as error:
            raise LaunchFailure.of(error, "cannot read the spool", "spool") from None

    def _bide(self, why: str | None) -> None:
        if why != self._waiting:
            self._waiting = why
            self._dossier.add("waiting", message=why)
        self._check_orders()
        self._dossier.tell()
        self._began = time.monotonic()

    def _await_go(self) -> None:
        self._dossier.add("ready")
        self._touch_spool()
        self._dossier.write_last()
        self._check_orders()
        self._dossier.tell()
        while self._terms.wait:
            if time.monotonic() - (self._link.lost_at or math.inf) > _GO_SECONDS:
                raise LaunchFailure("its agent was gone while it waited to start", "stale")
            self._take_orders(signal.sigtimedwait(WAKE, WAKE_SECONDS))
            self._check_orders()
        self._began = time.monotonic()

    def _close(self) -> None:
        self._let_go()
        self._after_setup.close()
        if self._batch:
            self._batch.close()
        if log := self._log:
            self._watchdog.touch(f"the log {log.extent['path']}", "flush")
            log.close()
        if self._container:
            self._watchdog.rest()
            self._container.close(deadlines(self._terms, self._started).end)
        self._watchdog.touch("its folder for temporary files", "clearing")
        if self._dossier.execution.get("setup"):
            setup.explain_ending(self._ending, self._temporary.path)
        self._left_files = not self._temporary.remove()
        self._watchdog.rest()
        os.chdir("/")
        self._add_result()
        self._watchdog.touch("the spool", "result")
        recorded = self._dossier.write_last()
        recorded &= self._dossier.close(self._ending.get("duration", 0.0))
        self._watchdog.rest()
        if not self._dossier.tell(only_last=True) and not recorded:
            self._dossier.linger()

    def _let_go(self) -> None:
        if not self._over and self._started is not None:
            self._ending["duration"] = time.monotonic() - self._started
        self._over = True
        while self._locks:
            os.close(self._locks.pop())

    def _add_result(self) -> None:
        log = {"log": self._log.extent, "log_problem": self._log.problem} if self._log else {}
        written = self._temporary.hand_over_result()
        cleared = self._temporary.path is None and not self._left_files
        self._dossier.add("ended", **self._ending, **log, cleared=cleared, written=written)

    def _touch_spool(self) -> None:
        self._watchdog.touch("the spool", "spool")

    def _on_stall(self, touch: Touch) -> None:
        """In the watchdog's thread."""
        self._dossier.take_orders()
        if touch.cause != "result":
            self._dossier.tell()
        now, due = time.monotonic(), deadlines(self._terms, self._started or self._began)
        least = touch.since + _LEAST_SECONDS
        if self._started is not None and not self._over:
            # A stop has no end but its SIGKILL, and the job may be saving until then.
            end = math.inf if touch.cause == "signalling" and self._terms.stop else due.end
            last = min(max(end + self._terms.grace, least), due.kill - TICK_SECONDS)
            if touch.cause == "leftover":
                last = min(last, touch.since + PATH_SECONDS)
        else:
            last = min(touch.since + _PATIENCE.get(touch.cause, PATH_SECONDS), max(due.end, least))
        if now >= last:
            self._give_up(touch, due.cause if now >= due.end else None)

    def _give_up(self, touch: Touch, cause: str | None) -> NoReturn:
        """The other thread may never return, or even die, so the locks are let go of first."""
        ending = self._ending
        Termination(0, 0.0, self._log).finish()
        why = f"{touch.what[:500]} on {self._dossier.claim.get('node')} does not answer"
        if touch.cause == "flush" and self._log:
            self._log.problem = f"some of its output may be missing: {why}"
        if self._started is None and not self._over:
            ending |= {"cause": touch.cause, "message": why}
            if cause in ("stopped", "shutdown") or (cause == "lease" and touch.cause != "launch"):
                ending["cause"] = cause
        elif not self._over and "status" not in ending:
            ending.setdefault("cause", deadlines(self._terms, self._started).cause)
        ending["spent"] = True
        self._let_go()
        self._add_result()
        if not self._dossier.tell(only_last=True) and touch.cause in ("spool", "result"):
            self._dossier.linger()
        signal.alarm(int(_NODES_OWN_SECONDS))  # which is fatal, should the spool hang too
        self._dossier.write_last()
        os._exit(0)
