"""Attempts that are over, from their keeper's last word until the broker has stored the result.

A result is told only after the epilog, so until then the broker gives its room to no other job.
"""

import time

from msgspec.structs import replace

from taskq_agent.account import Account
from taskq_agent.executor import Tell
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.health.faults import Faults, Suspect
from taskq_agent.local.hooks.hooks import Hooks
from taskq_agent.local.hooks.subjects import ending_of
from taskq_agent.local.outcomes import outcome_of
from taskq_agent.local.records import End
from taskq_protocol.messages.attempts import Allocation, Ended, HandedBack, Held, Outcome, Started
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.usage import Consumption

_SUSPECT_CAUSES = ("spool", "logs", "output", "users", "shortage", "unstarted")
_UNSTARTED_CAUSES = (*_SUSPECT_CAUSES, "unfit", "stale", "stopped", "shutdown", "lease")


class Results:
    def __init__(self, faults: Faults, hooks: Hooks, tell: Tell) -> None:
        self._faults, self._hooks, self._tell = faults, hooks, tell
        self._results: dict[str, tuple[Ended | HandedBack, float]] = {}  # and when
        self._undecided: dict[str, Allocation] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._results or key in self._undecided

    def held(self) -> list[Held]:
        return [
            *(Held(key, allocation) for key, allocation in self._undecided.items()),
            *map(self._held, self._results),
        ]

    def add(self, attempt: LocalAttempt, end: End, consumption: Consumption | None) -> None:
        claim, key = attempt.claim, attempt.claim.key
        why = (end.message or "it never started")[:2000]
        if end.cause not in _UNSTARTED_CAUSES or end.duration is not None:
            result = Ended(
                key=key,
                outcome=outcome_of(claim, end),
                log=end.log or (attempt.start.log if attempt.start else None),
                duration=end.duration,
                consumption=consumption,
                written=end.written,
            )
            self._conclude(result, end.at)
        elif end.cause in _SUSPECT_CAUSES and attempt.account:
            self._suspect(attempt, attempt.account, str(end.cause), why)
        else:
            self.hand_back(key, why, unfit=end.cause == "unfit")

    def hand_back(self, key: str, why: str, *, unfit: bool = False) -> None:
        self._conclude(HandedBack(key, why, unfit))

    def fail(self, key: str, why: str) -> None:
        """It cannot start, here or anywhere."""
        self._conclude(Ended(key=key, outcome=Outcome(EndReason.LAUNCH, why)))

    def stop(self, key: str) -> None:
        if self._undecided.pop(key, None) is not None:
            self.hand_back(key, "it was stopped")

    def forget(self, key: str) -> bool:
        return not self._hooks.owed(key) and self._results.pop(key, None) is not None

    def _suspect(self, attempt: LocalAttempt, account: Account, cause: str, why: str) -> None:
        key = attempt.claim.key

        def on_verdict(blame: str) -> None:
            if self._undecided.pop(key, None) is None:
                return
            if blame == "job":
                self.fail(key, why)
            else:
                self.hand_back(key, why, unfit=blame == "user")

        self._undecided[key] = attempt.claim.allocation
        self._faults.judge(Suspect(attempt.claim.job, account, cause, on_verdict))

    def _conclude(self, result: Ended | HandedBack, at: float | None = None) -> None:
        key = result.key
        self._results[key] = result, at or time.monotonic()
        if not self._hooks.owed(key):
            self._tell(self._result(key))
            return
        self._hooks.finish(key, ending_of(result), lambda: self._tell(self._result(key)))
        held = self._held(key)
        for news in filter(None, (held.progress, held.relayed)):
            self._tell(news)

    def _held(self, key: str) -> Held:
        result = self._result(key)
        if not (subject := self._hooks.owed(key)):
            return Held(key, Allocation(), result)
        started, word = None, self._hooks.word_on(key)
        if isinstance(result, Ended) and result.duration is not None:
            started = Started(key, result.log, result.age + result.duration)
            word = word and replace(word, outcome=result.outcome, age=result.age)
        return Held(key, subject.allocation, started, word)

    def _result(self, key: str) -> Ended | HandedBack:
        result, at = self._results[key]
        age = max(0.0, time.monotonic() - at)
        return replace(result, age=age) if isinstance(result, Ended) else result
