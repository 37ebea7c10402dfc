"""Which of this node's jobs a GPU, or a process on it, belongs to."""

from collections.abc import Mapping

from taskq_agent import inspection
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.hooks.hooks import Hooks
from taskq_agent.local.steps.docker import DockerStep
from taskq_agent.local.steps.gpus import GpuStep


class GpuUsers:
    def __init__(
        self, attempts: Mapping[str, LocalAttempt], holds: GpuStep, hooks: Hooks, docker: DockerStep
    ) -> None:
        self._attempts, self._holds, self._hooks, self._docker = attempts, holds, hooks, docker

    def jobs_holding(self, uuid: str) -> list[str]:
        return self._holds.jobs_holding(uuid)

    def has_hook_running(self, uuid: str) -> bool:
        return any(uuid in subject.allocation.gpus for subject, _ in self._hooks.under_way())

    def job_of(self, pid: int) -> str | None:
        family = set(inspection.lineage(pid))
        for attempt in self._attempts.values():
            if attempt.claim.keeper in family or (
                attempt.orphans and attempt.orphans.members & family
            ):
                return attempt.claim.job
        hooked = (subject.job for subject, run in self._hooks.under_way() if run.process in family)
        return next(hooked, None) or self._docker.job_of(pid)

    def left_on(self, uuid: str) -> str | None:
        return self._docker.left_on(uuid)
