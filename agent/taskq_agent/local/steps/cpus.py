"""An attempt's CPUs: its weight against its neighbours, and those that are near its GPUs."""

import os

from taskq_agent.gpus.monitor import GpuMonitor
from taskq_agent.local import cgroups, numa
from taskq_agent.local.cgroups.lodging import MOST_WEIGHT, USUAL_WEIGHT
from taskq_agent.local.claims import Claim
from taskq_agent.local.records import End
from taskq_agent.local.steps.step import Draft, Step
from taskq_agent.settings import Settings
from taskq_protocol.messages.nodes import Enforcement

_NICE_STEP = 1.25  # what the kernel makes of each, but only within one cgroup


class CpuStep(Step):
    """A weight leaves no CPU idle, as a quota would."""

    def __init__(self, tree: cgroups.Cgroups, gpus: GpuMonitor, settings: Settings) -> None:
        self._tree, self._gpus, self._settings = tree, gpus, settings
        self._isolation = settings.config.isolation
        self._staying: dict[str, Claim] = {}

    def enforcement(self) -> list[Enforcement]:
        return [self._tree.enforcement("cpus", "cpu")]

    def prepare(self, draft: Draft) -> None:
        assert draft.keeper is not None
        claim, conditions = draft.claim, draft.claim.execution.conditions
        cpus = claim.allocation.cpus or len(claim.allocation.gpus) or 1
        nice = max(0, conditions.nice) if conditions else 0
        weight_of_one = min(USUAL_WEIGHT, MOST_WEIGHT / self._settings.machine.cpus)
        draft.keeper.lodging.weigh(round(weight_of_one * cpus / _NICE_STEP**nice))
        if self._isolation and claim.allocation.gpus and (near := self._near(claim)):
            claim.near_cpus, claim.stays_near = tuple(sorted(near)), self._fits(claim, near)
            self.recover(claim)

    def recover(self, claim: Claim) -> None:
        if claim.stays_near:
            self._staying[claim.key] = claim

    def release(self, claim: Claim, end: End | None) -> None:
        self._staying.pop(claim.key, None)

    def _near(self, claim: Claim) -> set[int]:
        """None if all are, if that is not known, or if its submitter has chosen CPUs."""
        own, conditions = os.sched_getaffinity(0), claim.execution.conditions
        chosen = int(conditions.cpus, 16) if conditions and conditions.cpus else None
        if chosen is not None and not all(chosen >> cpu & 1 for cpu in own):
            return set()
        nodes = {self._gpus.gpus[uuid].numa for uuid in claim.allocation.gpus}
        near = {cpu for node in nodes if node is not None for cpu in numa.cpus_of(node)} & own
        return set() if None in nodes or near == own else near

    def _fits(self, claim: Claim, near: set[int]) -> bool:
        """One that has not said how many it needs may need them all."""
        others = (each for each in self._staying.values() if near.intersection(each.near_cpus))
        return 0 < claim.allocation.cpus <= len(near) - sum(it.allocation.cpus for it in others)
