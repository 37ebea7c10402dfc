"""An attempt's memory: its limit, and its place before its keeper when the node runs out."""

import math

from taskq_agent.local import cgroups
from taskq_agent.local.claims import Claim
from taskq_agent.local.records import End
from taskq_agent.local.steps.step import Draft, Step
from taskq_protocol.messages.nodes import Enforcement
from taskq_protocol.values.units import MIB

# The kernel kills the largest process. A job's count as this much larger, which is more than
# a keeper or a daemon takes, and too little to put them before an outsider's hog.
_HANDICAP = 256 * MIB


class MemoryStep(Step):
    def __init__(self, tree: cgroups.Cgroups, *, isolation: bool) -> None:
        self._tree = tree
        self._bias = math.ceil(1000 * _HANDICAP / tree.allowance.memory) if isolation else 0

    def enforcement(self) -> list[Enforcement]:
        return [self._tree.enforcement("memory", "memory")]

    def prepare(self, draft: Draft) -> None:
        assert draft.keeper is not None
        claim, lodging = draft.claim, draft.keeper.lodging
        size = claim.allocation.mem
        cgroup = lodging.limit_memory(size, claim.uid) if size else lodging.counted_in
        claim.memory_cgroup, claim.oom_bias = str(cgroup) if cgroup else None, self._bias

    def release(self, claim: Claim, end: End | None) -> None:
        if claim.allocation.mem and claim.memory_cgroup:
            cgroups.remove(claim.memory_cgroup)
