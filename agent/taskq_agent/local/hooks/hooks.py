"""The attempts whose prolog has begun and whose epilog has yet to end. They hold their GPUs."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import msgspec

from taskq_agent.local.hooks.receipt_folder import ReceiptFolder
from taskq_agent.local.hooks.runner import EPILOG, PROLOG, Task, Verdict
from taskq_agent.local.hooks.runs import Run
from taskq_agent.local.hooks.setbacks import Setbacks
from taskq_agent.local.hooks.subjects import UNSTARTED, Subject, ending
from taskq_agent.local.steps.gpus import GpuStep
from taskq_agent.loop import Callback, Loop, Timer
from taskq_agent.settings import Settings
from taskq_agent.state import Identity
from taskq_protocol.messages.attempts import Launch, Relayed
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.units import format_duration

log = logging.getLogger(__name__)

_SHOWN_LINES, _SHOWN_CHARACTERS = 3, 300


@dataclass(slots=True)
class _Debt:
    """An attempt that is owed an epilog."""

    subject: Subject
    inherited: bool = False  # from an earlier agent, whose runner may still be at work
    stray: bool = False  # and nothing else here knows of it, so the broker does not wait for it
    run: Run | None = None
    ending: dict[str, str] | None = None  # the epilog's variables, once the attempt is over
    waiting: list[Callback] = field(default_factory=list)  # for the epilog's end


class Hooks:
    def __init__(
        self,
        loop: Loop,
        settings: Settings,
        identity: Identity,
        receipts: ReceiptFolder,
        gpus: GpuStep,
        changed: Callback,
    ) -> None:
        """`changed` is called when the `setbacks` have."""
        self.setbacks = Setbacks()
        self._loop, self._settings, self._identity = loop, settings, identity
        self._receipts, self._gpus, self._changed = receipts, gpus, changed
        self._debts: dict[str, _Debt] = {}
        self._timer: Timer | None = None
        self._texts = self._texts_in_force()
        settings.on_change(self._on_new_settings)

    @property
    def wanted(self) -> bool:
        return any(self._texts)

    @property
    def adopts(self) -> bool:
        """An epilog that needs no prolog is also for attempts that began before there was one."""
        return bool(self._settings.config.epilog and not self._settings.config.prolog)

    def owed(self, key: str) -> Subject | None:
        debt = self._debts.get(key)
        return debt.subject if debt and not debt.stray else None

    def under_way(self) -> Iterator[tuple[Subject, Run]]:
        return ((debt.subject, debt.run) for debt in self._debts.values() if debt.run)

    def word_on(self, key: str) -> Relayed | None:
        debt = self._debts.get(key)
        if debt and debt.run and getattr(self._settings.config, debt.run.hook):
            message = f"running the {debt.run.hook} on {self._identity.name}"
            return Relayed(key, message=message, of_a_hook=True)
        return None

    def recover(self, claimed: Collection[str]) -> None:
        """Before any of the `claimed` attempts is looked at, since it may have ended."""
        for found in self._receipts.take_stock():
            subject, key = found.subject, found.subject.key
            if found.epilog:  # no agent may have heard of it
                self._judge(subject, EPILOG, found.epilog)
                self._receipts.discard(key)
                continue
            debt = self._debts[key] = _Debt(subject, inherited=True, stray=key not in claimed)
            self._gpus.keep(subject)
            if debt.stray:  # a power cut can take a claim with it
                may_have_run = found.prolog and not found.prolog.problem
                debt.ending = ending(EndReason.LOST if may_have_run else UNSTARTED)
                self._run_epilog(debt)

    def is_clear_for(self, launch: Launch, or_else: Callback) -> bool:
        """If a stray epilog is in its way, `or_else` is called once that has ended."""
        for key, debt in self._debts.items():
            shared = set(launch.allocation.gpus).intersection(debt.subject.allocation.gpus)
            if debt.stray and (shared or key == launch.key):
                debt.waiting.append(or_else)
                return False
        return True

    def begin(self, subject: Subject, then: Callable[[str | None], None]) -> None:
        """`then` gets the prolog's failure, unless `finish` comes first. Raises Declined."""
        self._gpus.reserve(subject)
        self._run_prolog(subject, self._settings.config.prolog or "", then)

    def adopt(self, subject: Subject) -> None:
        if subject.key not in self._debts and not self._receipts.is_spent(subject.key):
            self._gpus.keep(subject)
            self._run_prolog(subject, "", lambda _: None)

    def finish(self, key: str, variables: dict[str, str], then: Callback) -> None:
        """For one that is `owed`. A prolog that still runs is ended first."""
        debt = self._debts[key]
        debt.ending = variables
        debt.waiting.append(then)
        if debt.run:
            debt.run.stop()
        else:
            self._run_epilog(debt)

    def try_again(self) -> None:
        """On an administrator's word that the node is mended."""
        self.setbacks = Setbacks()
        self._review()

    def _run_prolog(self, subject: Subject, text: str, then: Callable[[str | None], None]) -> None:
        def on_verdict(verdict: Verdict) -> None:
            debt.run = None
            if debt.ending is None:
                why = self._judge(subject, PROLOG, verdict)
                if not verdict.ran:
                    self._settle(debt)
                then(why)
            elif verdict.ran or not text:
                _log_output(subject, PROLOG, verdict)
                self._run_epilog(debt)
            else:
                self._settle(debt)

        debt = self._debts[subject.key] = _Debt(subject)
        task = self._task(subject, PROLOG, text, self._settings.config.prolog_timeout, {})
        debt.run = Run(self._loop, task, on_verdict)

    def _run_epilog(self, debt: _Debt) -> None:
        """Without any text too: that closes the receipt, and waits for a prolog that runs on."""

        def on_verdict(verdict: Verdict) -> None:
            self._judge(debt.subject, EPILOG, verdict)
            self._settle(debt)

        config, variables = self._settings.config, debt.ending or {}
        task = self._task(
            debt.subject, EPILOG, config.epilog or "", config.epilog_timeout, variables
        )
        wait = config.prolog_timeout + config.epilog_timeout if debt.inherited else 0.0
        debt.run = Run(self._loop, task, on_verdict, wait)

    def _task(
        self, subject: Subject, hook: str, text: str, seconds: float, variables: dict[str, str]
    ) -> Task:
        return Task(
            hook=hook,
            text=text,
            seconds=seconds,
            shown_seconds=format_duration(seconds),
            receipt=self._receipts.use(subject.key),
            subject=msgspec.to_builtins(subject),
            variables=subject.variables(self._identity.name) | variables,
            boot=self._identity.boot,
        )

    def _judge(self, subject: Subject, hook: str, verdict: Verdict) -> str | None:
        _log_output(subject, hook, verdict)
        if verdict.problem is None:
            self.setbacks.note_success(hook, subject.user, subject.job)
            return None
        why = f"the {hook} of job {subject.job} {verdict.problem}"
        log.error("%s", why)
        if said := " / ".join(verdict.lines[-_SHOWN_LINES:]):
            why += f": {'...' * (len(said) > _SHOWN_CHARACTERS)}{said[-_SHOWN_CHARACTERS:]}"
        if hook == PROLOG:
            self.setbacks.note_prolog_failure(subject.user, subject.job, why, time.monotonic())
        else:
            self.setbacks.note_epilog_failure(why, time.monotonic())
        self._review()
        return why

    def _settle(self, debt: _Debt) -> None:
        del self._debts[debt.subject.key]
        self._gpus.let_go(debt.subject)
        self._receipts.discard(debt.subject.key)
        for callback in debt.waiting:
            callback()

    def _review(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.setbacks.lapse(now := time.monotonic())
        due = self.setbacks.next_change
        self._timer = None if due is None else self._loop.later(due - now, self._review)
        self._changed()

    def _on_new_settings(self) -> None:
        before, self._texts = self._texts, self._texts_in_force()
        if self._texts != before:
            self.try_again()

    def _texts_in_force(self) -> tuple[str | None, str | None]:
        return self._settings.config.prolog, self._settings.config.epilog


def _log_output(subject: Subject, hook: str, verdict: Verdict) -> None:
    for line in verdict.lines:
        log.info("%s of job %s: %s", hook, subject.job, line)
