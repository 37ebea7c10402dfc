"""What a hook is told. It may be root's, so none of this is text that a job has chosen."""

from collections.abc import Mapping

from msgspec import Struct

from taskq_agent.local.claims import Claim
from taskq_protocol.messages.attempts import Allocation, Ended, HandedBack, Launch
from taskq_protocol.messages.nodes import GpuInfo
from taskq_protocol.values import job_variables as names

UNSTARTED = "unstarted"


class Subject(Struct, frozen=True, kw_only=True):
    """An attempt's placement on this node."""

    key: str
    job: str
    attempt: int
    user: str
    uid: int
    project: str | None
    allocation: Allocation
    gpu_indices: tuple[int, ...]

    def variables(self, node: str) -> dict[str, str]:
        return {
            names.JOB_ID: self.job,
            names.ATTEMPT: str(self.attempt),
            "TASKQ_NODE": node,
            "TASKQ_USER": self.user,
            "TASKQ_UID": str(self.uid),
            "TASKQ_PROJECT": self.project or "",
            names.GPUS: str(len(self.allocation.gpus)),
            names.GPU_UUIDS: ",".join(self.allocation.gpus),
            "TASKQ_GPU_INDICES": ",".join(map(str, self.gpu_indices)),
        }


def subject_of(it: Launch | Claim, uid: int, gpus: Mapping[str, GpuInfo]) -> Subject:
    number = str(it.attempt) if isinstance(it, Launch) else it.environment.get(names.ATTEMPT, "")
    return Subject(
        key=it.key,
        job=it.job,
        attempt=int(number) if number.isdecimal() else 1,
        user=it.user,
        uid=uid,
        project=it.project,
        allocation=it.allocation,
        gpu_indices=tuple(gpus[uuid].index for uuid in it.allocation.gpus if uuid in gpus),
    )


def ending(outcome: str, exit_code: int | None = None, signal: int | None = None) -> dict[str, str]:
    """The epilog's own variables."""
    return {
        "TASKQ_OUTCOME": outcome,
        "TASKQ_EXIT_CODE": "" if exit_code is None else str(exit_code),
        "TASKQ_SIGNAL": "" if signal is None else str(signal),
    }


def ending_of(result: Ended | HandedBack) -> dict[str, str]:
    if isinstance(result, HandedBack):
        return ending(UNSTARTED)
    outcome = result.outcome
    return ending(str(outcome.reason or "succeeded"), outcome.exit_code, outcome.signal)
