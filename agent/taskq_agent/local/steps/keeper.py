"""A keeper for the attempt, of the account that earlier steps chose, and with it a cgroup."""

from taskq_agent.children import GroupRefused
from taskq_agent.executor import Declined
from taskq_agent.local import oom_kills
from taskq_agent.local.cgroups import Cgroups, memory
from taskq_agent.local.claims import Claim
from taskq_agent.local.keepers import Keeper, Keepers
from taskq_agent.local.records import End
from taskq_agent.local.steps.step import Draft, Step
from taskq_protocol.values.units import MIB

_TOO_SHORT_SECONDS = 0.02  # to be worth the look
_NOTABLE_BYTES = 16 * MIB


class KeeperStep(Step):
    def __init__(self, keepers: Keepers, tree: Cgroups) -> None:
        self._keepers, self._tree = keepers, tree
        self._taken: dict[str, Keeper] = {}

    def prepare(self, draft: Draft) -> None:
        claim = draft.claim
        # These have more to import, which only a keeper that is not yet the user is sure to read.
        new = claim.container is not None or claim.facts is not None
        try:
            keeper = self._keepers.take(draft.account, new=new)
        except GroupRefused as refusal:
            raise Declined(str(refusal), unfit=True) from None
        draft.keeper = self._taken[claim.key] = keeper
        claim.keeper, claim.cgroup = keeper.child.process, keeper.cgroup
        claim.channel = keeper.channel

    def recover(self, claim: Claim) -> None:
        self._tree.find_earlier()

    def release(self, claim: Claim, end: End | None) -> None:
        """A keeper of an earlier agent's is not ours to give back: it exits by itself."""
        if keeper := self._taken.pop(claim.key, None):
            reusable = False
            try:
                reusable = end is not None and _left_it_clean(end, keeper)
            finally:
                self._keepers.give_back(keeper, reusable=reusable)


def _left_it_clean(end: End, keeper: Keeper) -> bool:
    """A kill, or files in /dev/shm, that its cgroup has counted would pass for the next job's."""
    if end.status is None or end.spent:
        return False
    cgroup = keeper.lodging.counted_in
    if cgroup is None or (end.status == 0 and (end.duration or 0.0) < _TOO_SHORT_SECONDS):
        return True
    return not oom_kills.had_any(str(cgroup)) and memory.in_files(cgroup) < _NOTABLE_BYTES
