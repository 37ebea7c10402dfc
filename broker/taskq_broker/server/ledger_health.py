"""What is wrong with the ledger, what that bars, and getting over it."""

import logging
import time

from taskq_broker.ledger.backup_files import restore_command
from taskq_broker.ledger.errors import FAILURES, UNAVAILABLE, LedgerGone, is_damage
from taskq_broker.ledger.store import Ledger
from taskq_protocol.errors import NotReady, Refused, TaskqError

log = logging.getLogger(__name__)

FULL = "the broker's disk is full"
FREE_SPACE = (
    "free some space there, as with `taskq prune`; running jobs go on, and it recovers by itself"
)
_SEE_THE_SERVER = "see PostgreSQL's log and disk; running jobs go on, and it recovers by itself"
_RESCUE_AGAIN_SECONDS = 10.0
_SAVE_BY_HAND = (
    "before the broker stops, save its jobs with `taskq backup FILE`; "
    "then stop it, and run `taskq restore FILE`"
)


class LedgerHealth:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.trouble: str | None = None  # why nothing can be written
        self.short_of_room = ledger.is_short_of_room()  # so that no job is taken or started
        self.damaged = False
        self.rescued: str | None = None  # what happened, the last time that it had gone
        self._loss: str | None = None
        self._next_rescue: float | None = None  # once one has failed
        if self.short_of_room:
            self._log_room()

    @property
    def gone(self) -> bool:
        return self._loss is not None

    @property
    def notice(self) -> str | None:
        """Why no job starts."""
        return self.trouble or (FULL if self.short_of_room else None)

    @property
    def remedy(self) -> str:
        if self.damaged:
            return f"stop the broker, and run {restore_command(self._ledger.path)}"
        if self._ledger.url:
            return _SEE_THE_SERVER
        return _SAVE_BY_HAND if self.gone else FREE_SPACE

    def on_error(self, error: Exception) -> None:
        if isinstance(error, LedgerGone):
            self.trouble = self._loss = str(error)
        elif isinstance(error, UNAVAILABLE):
            self.trouble = self.trouble or f"the broker cannot write its ledger ({error})"
        elif is_ledger_fault(error):
            self.trouble, self.damaged = f"the ledger is damaged ({error})", True
        if self.trouble:
            remedy = f"; {self.remedy}" if self.damaged else ""
            log.error("%s; refusing all changes, while jobs run on%s", self.trouble, remedy)

    def refusal(self, *, written: bool = False) -> Refused:
        """`written` is for a change that reached the ledger just as that went."""
        if self.gone and self._next_rescue is None and not self.damaged:
            return NotReady(f"{self.trouble}; the broker is writing it anew")
        outcome = "this change may be lost" if written else "nothing was changed"
        return Refused(f"{self.trouble}, so {outcome}", self.remedy)

    def refusal_for(self, error: Exception) -> Refused:
        if is_ledger_fault(error):
            return self.refusal()
        return Refused(f"the broker failed on this request: {error!r:.200}", "see its log")

    def require_room(self) -> None:
        self._measure_room()
        if self.short_of_room:
            raise Refused(
                f"{FULL} ({self._ledger.path.parent}), so nothing was changed", FREE_SPACE
            )

    def tend(self, unfinished: int) -> None:
        self._ledger.tend(unfinished)
        self._measure_room()

    def recover(self, now: float) -> bool:
        """Whether the trouble has just passed."""
        if self.damaged or (self.gone and not self._is_back(now)):
            return False
        if not self._ledger.is_writable():
            return False
        log.info("the ledger can be written again")
        self.trouble = None
        return True

    def _is_back(self, now: float) -> bool:
        try:
            self._ledger.check()
        except LedgerGone:
            if now < (self._next_rescue or now) or not self._rescue(now):
                return False
        self._loss = self._next_rescue = None
        return True

    def _rescue(self, now: float) -> bool:
        try:
            aside = self._ledger.rescue()
        except (OSError, TaskqError, *FAILURES) as error:
            self.damaged = is_damage(error)
            why = getattr(error, "strerror", None) or error
            trouble = f"{self._loss}, and it cannot be written anew ({why})"
            if trouble != self.trouble:
                log.error("%s; %s", trouble, self.remedy)
            self.trouble, self._next_rescue = trouble, now + _RESCUE_AGAIN_SECONDS
            return False
        self.rescued = f"{self._loss}; the broker wrote it anew at {time.strftime('%F %T')}"
        if aside:
            self.rescued += f", and what was there is now {aside}"
        log.warning("%s", self.rescued)
        return True

    def _measure_room(self) -> None:
        if self._ledger.is_short_of_room() != self.short_of_room:
            self.short_of_room = not self.short_of_room
            self._log_room()

    def _log_room(self) -> None:
        if self.short_of_room:
            log.error("%s; no job is taken or started, while those that run go on", FULL)
        else:
            log.info("the broker's disk has room again")


def is_ledger_fault(error: Exception) -> bool:
    """Rather than one of ours, as a database's other errors are."""
    return isinstance(error, UNAVAILABLE) or is_damage(error)
