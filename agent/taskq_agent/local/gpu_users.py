"""Which of this node's jobs a GPU, or a process on it, belongs to."""

from collections.abc import Mapping

from taskq_agent import inspection
from taskq_agent.local.attempts import LocalAttempt
from taskq_agent.local.steps.docker import DockerStep


class GpuUsers:
    def __init__(self, attempts: Mapping[str, LocalAttempt], docker: DockerStep) -> None:
        self._attempts, self._docker = attempts, docker

    def jobs_holding(self, uuid: str) -> list[str]:
        claims = (attempt.claim for attempt in self._attempts.values())
        return [claim.job for claim in claims if uuid in claim.allocation.gpus]

    def job_of(self, pid: int) -> str | None:
        family = set(inspection.lineage(pid))
        for attempt in self._attempts.values():
            if attempt.claim.keeper in family or (
                attempt.orphans and attempt.orphans.members & family
            ):
                return attempt.claim.job
        return self._docker.job_of(pid)

    def left_on(self, uuid: str) -> str | None:
        return self._docker.left_on(uuid)
