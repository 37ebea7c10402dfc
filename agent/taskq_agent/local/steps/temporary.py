"""A job's own folder for temporary files. It is only named here: the keeper makes it."""

import os

from taskq_agent import logind
from taskq_agent.local.claims import UNKNOWN_UID, Claim
from taskq_agent.local.records import End
from taskq_agent.local.steps.step import Draft, Step
from taskq_agent.local.sweepers import Sweepers
from taskq_protocol.values.temporary import RUNTIME_DIR, TMPDIR, new_name, without_own_folder

_USUAL_BASE = "/tmp"
_LONGEST_BASE = 1000


class TemporaryStep(Step):
    def __init__(self, sweepers: Sweepers, *, serves_all: bool) -> None:
        """An agent that `serves_all` is in no login of its users', and outlasts theirs."""
        self._sweepers, self._serves_all = sweepers, serves_all

    def prepare(self, draft: Draft) -> None:
        launch, claim = draft.launch, draft.claim
        if launch.given_folders is None:  # its TMPDIR may be one whose files are to be kept
            return
        given = {name: claim.environment[name] for name in launch.given_folders}
        variables = claim.environment = without_own_folder(claim.environment) | given
        names = [TMPDIR]
        if self._serves_all and logind.goes_at_logout(variables.get(RUNTIME_DIR, ""), launch.user):
            names.append(RUNTIME_DIR)
        claim.temporary_variables = tuple(name for name in names if name not in given)
        base, name = os.path.join(launch.cwd, variables.get(TMPDIR) or _USUAL_BASE), new_name()
        bases = [base, _USUAL_BASE] if _is_a_path(base) else [_USUAL_BASE]
        if not claim.temporary_variables:  # it is only for the result, and stays out of theirs
            bases.reverse()
        claim.temporary_folders = tuple({os.path.join(each, name): None for each in bases})

    def release(self, claim: Claim, end: End | None) -> None:
        if end and not end.cleared and claim.temporary_folders and claim.uid != UNKNOWN_UID:
            self._sweepers.sweep(claim)


def _is_a_path(text: str) -> bool:
    return len(text) <= _LONGEST_BASE and "\0" not in text
