"""Taking an attempt through the steps of a launch into a keeper's hands, and back at its end."""

import logging
from collections.abc import Callable, Sequence

from taskq_agent.account import Account
from taskq_agent.executor import Declined
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.claims import Claim
from taskq_agent.local.records import End, parse_entry
from taskq_agent.local.spool import Spool
from taskq_agent.local.steps.step import Draft, Step
from taskq_agent.processes import NO_PROCESS
from taskq_agent.settings import Settings
from taskq_agent.state import Identity
from taskq_protocol.messages.attempts import Launch
from taskq_protocol.messages.nodes import Enforcement
from taskq_protocol.messages.specs import Execution
from taskq_protocol.values.job_variables import ATTEMPT_KEY

log = logging.getLogger(__name__)

_MESSAGE_CHARACTERS = 500


class Launcher:
    """Steps are prepared in their order, and released in the reverse."""

    def __init__(
        self, steps: Sequence[Step], spool: Spool, identity: Identity, settings: Settings
    ) -> None:
        self._steps, self._spool = steps, spool
        self._identity, self._settings = identity, settings

    def launch(
        self, launch: Launch, account: Account, changed: Callable[[LocalAttempt], None]
    ) -> LocalAttempt:
        """Raises Declined or OSError if the attempt has not started, and then holds nothing."""
        draft = Draft(launch, account, self._claim(launch, account))
        begun: list[Step] = []
        try:
            for step in self._steps:
                begun.append(step)
                step.prepare(draft)
            files = self._spool.create(draft.claim)
        except Exception as error:
            _release(begun, draft.claim, None)
            if isinstance(error, Declined | OSError):
                raise
            # An agent that died of it would be sent the same launch again, and again.
            log.exception("cannot start job %s", launch.job)
            why = f"the agent of {self._identity.name} failed on it: {error!r}"
            raise Declined(why[:_MESSAGE_CHARACTERS], unfit=True) from None
        attempt = LocalAttempt(draft.claim, self._spool, changed)
        _hand_over(attempt, draft, files)
        self._spool.close_later(files)
        return attempt

    def enforcement(self) -> tuple[Enforcement, ...]:
        return tuple(each for step in self._steps for each in step.enforcement())

    def recover(self, claim: Claim) -> None:
        for step in self._steps:
            step.recover(claim)

    def maintain(self) -> None:
        for step in self._steps:
            step.maintain()

    def release(self, claim: Claim, end: End) -> None:
        _release(self._steps, claim, end)

    def _claim(self, launch: Launch, account: Account) -> Claim:
        """The keeper, the cgroup and the paths are for the steps to fill in."""
        return Claim(
            boot=self._identity.boot,
            node=self._identity.name,
            key=launch.key,
            job=launch.job,
            user=launch.user,
            project=launch.project,
            uid=account.uid,
            allocation=launch.allocation,
            command=launch.command,
            environment={**launch.environment, ATTEMPT_KEY: launch.key},
            execution=Execution(**launch.execution_fields()),
            grace=self._settings.machine.kill_grace if launch.grace is None else launch.grace,
            time_limit=launch.time_limit,
            wait=launch.rank is not None,
            lease=launch.lease,
            start_by=launch.start_by,
            keeper=NO_PROCESS,
            cgroup=None,
            cwd="",
            log_path="",
        )


def _hand_over(attempt: LocalAttempt, draft: Draft, files: tuple[int, int]) -> None:
    keeper = draft.keeper
    assert keeper is not None
    sent = keeper.child.send(b"run", [*files, *draft.descriptors])
    attempt.account = draft.account
    keeper.on_entry = lambda line: attempt.on_entry(parse_entry(line))
    attempt.orders.line = keeper.child
    if not sent:
        keeper.child.dismiss()


def _release(steps: Sequence[Step], claim: Claim, end: End | None) -> None:
    for step in reversed(steps):
        try:
            step.release(claim, end)
        except OSError as error:  # the other steps must still let go
            log.error("cannot clear up after job %s: %s", claim.job, error)
