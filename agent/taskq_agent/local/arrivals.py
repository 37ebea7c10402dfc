"""Launches on their way from the broker's order into a keeper's hands."""

import os
import time
from collections.abc import Callable
from functools import partial

from taskq_agent.account import Account
from taskq_agent.errands import Unanswered
from taskq_agent.executor import Declined, Tell
from taskq_agent.local.equipment import Equipment
from taskq_agent.local.hooks.subjects import subject_of
from taskq_agent.local.results import Results
from taskq_agent.local.terms import LAUNCH_SECONDS
from taskq_agent.local.uploads.copies import Copies
from taskq_agent.local.uploads.unpacker import Word
from taskq_agent.loop import Loop
from taskq_protocol.messages.attempts import Held, Launch, Relayed

_ASK_AGAIN_SECONDS = 0.2

_Stage = Callable[[Launch, Account], None]


class Arrivals:
    """Each stage waits for one thing: the prolog, then the upload's copy, and last the GPUs."""

    def __init__(
        self,
        loop: Loop,
        equipment: Equipment,
        copies: Copies,
        results: Results,
        launch: _Stage,
        tell: Tell,
    ) -> None:
        """`launch` raises as `Launcher.launch` does."""
        self._loop, self._equipment, self._copies = loop, equipment, copies
        self._results, self._launch, self._tell = results, launch, tell
        self._hooks = equipment.hooks
        self._launches: dict[str, Launch] = {}

    def get(self, key: str) -> Launch | None:
        return self._launches.get(key)

    def held(self) -> list[Held]:
        return [
            Held(key, launch.allocation, relayed=self._word_on(key))
            for key, launch in self._launches.items()
        ]

    def add(self, launch: Launch) -> None:
        if launch.start_within is not None:
            launch.start_by = time.monotonic() + launch.start_within
        self._launches[launch.key] = launch
        self._enter(self._admit, launch)

    def stop(self, key: str) -> None:
        self._copies.abandon(key)
        self._hand_back(key, "it was stopped")

    def stop_all(self) -> None:
        for key in list(self._launches):
            self.stop(key)

    def _word_on(self, key: str) -> Relayed | None:
        return self._hooks.word_on(key) or self._copies.word_on(key)

    def _admit(self, launch: Launch, account: Account) -> None:
        self._refuse_if_set_aside()
        if not self._hooks.is_clear_for(launch, or_else=partial(self._enter, self._admit, launch)):
            return
        if self._hooks.wanted:
            self._once_gpus_are_known(self._await_prolog, launch, account)
        else:
            self._await_copy(launch, account)

    def _await_prolog(self, launch: Launch, account: Account) -> None:
        self._refuse_if_set_aside()
        subject = subject_of(launch, account.uid, self._equipment.gpus)
        self._hooks.begin(subject, partial(self._on_prolog, launch))
        if word := self._hooks.word_on(launch.key):
            self._tell(word)

    def _on_prolog(self, launch: Launch, failure: str | None) -> None:
        if failure:
            self._hand_back(launch.key, failure)
        else:
            self._tell(Relayed(launch.key))
            self._enter(self._await_copy, launch)

    def _refuse_if_set_aside(self) -> None:
        """Not once its own prolog has begun: that will tell how the node is for this job."""
        if problem := self._hooks.setbacks.problem:
            raise Declined(problem)

    def _await_copy(self, launch: Launch, account: Account) -> None:
        if self._copies.ready(launch, account, or_else=partial(self._on_copy, launch)):
            self._await_gpus(launch, account)

    def _on_copy(self, launch: Launch, word: Word) -> None:
        if word.state == "done":
            self._enter(self._await_gpus, launch)
        elif word.state == "failed":
            del self._launches[launch.key]
            self._results.fail(launch.key, word.message)
        else:
            self._hand_back(launch.key, word.message, unfit=True)

    def _await_gpus(self, launch: Launch, account: Account) -> None:
        self._once_gpus_are_known(self._leave, launch, account)

    def _once_gpus_are_known(self, stage: _Stage, launch: Launch, account: Account) -> None:
        if uuids := launch.allocation.gpus:
            self._equipment.isolation.once_decided(uuids, partial(self._enter, stage, launch))
        else:
            stage(launch, account)

    def _leave(self, launch: Launch, account: Account) -> None:
        self._launch(self._copies.settled(launch), account)
        del self._launches[launch.key]

    def _enter(self, stage: _Stage, launch: Launch, since: float | None = None) -> None:
        """After any wait, the launch may have been stopped, or the node have fallen sick."""
        if self._launches.get(launch.key) is not launch:
            return
        since = since or time.monotonic()
        try:
            if problem := self._equipment.health.problem:
                raise Declined(problem)
            stage(launch, self._equipment.users.account(launch.user))
        except Declined as declined:
            self._hand_back(launch.key, str(declined), unfit=declined.unfit)
        except OSError as error:
            if isinstance(error, Unanswered) and time.monotonic() - since < LAUNCH_SECONDS:
                self._loop.later(_ASK_AGAIN_SECONDS, lambda: self._enter(stage, launch, since))
            else:
                self._on_fault(launch, error)

    def _on_fault(self, launch: Launch, error: OSError) -> None:
        why = str(error.strerror)
        problem = why if why.startswith("cannot") else f"cannot start jobs: {why}"
        # The trial needs only a name to ask the directory about.
        asked = Account(launch.user, os.geteuid(), os.getegid(), "")
        self._equipment.health.faults.admit(
            problem, asked if isinstance(error, Unanswered) else None
        )
        self._equipment.keepers.dismiss_idle(after=0)  # they hold descriptors and pids
        self._hand_back(launch.key, problem)

    def _hand_back(self, key: str, why: str, *, unfit: bool = False) -> None:
        del self._launches[key]
        self._results.hand_back(key, why, unfit=unfit)
