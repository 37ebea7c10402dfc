"""A job's state, reason and exit code in Slurm's terms."""

from collections.abc import Iterable

from taskq import JobInfo, JobState
from taskq_protocol.messages.jobs import JOB_STATES
from taskq_protocol.messages.reasons import EndReason, WaitReason

# In Slurm's order. Many are only here since a filter may name them.
CODES = dict(
    pair.split(":")
    for pair in """PENDING:PD RUNNING:R SUSPENDED:S COMPLETED:CD CANCELLED:CA FAILED:F TIMEOUT:TO
    NODE_FAIL:NF PREEMPTED:PR BOOT_FAIL:BF DEADLINE:DL OUT_OF_MEMORY:OOM COMPLETING:CG
    CONFIGURING:CF RESIZING:RS RESV_DEL_HOLD:RD REQUEUED:RQ REQUEUE_FED:RF REQUEUE_HOLD:RH
    REVOKED:RV SIGNALING:SI SPECIAL_EXIT:SE STAGE_OUT:SO STOPPED:ST""".split()  # noqa: SIM905
)

_OF_STATES: dict[JobState, str] = {
    "pending": "PENDING",
    "running": "RUNNING",
    "succeeded": "COMPLETED",
    "failed": "FAILED",
    "cancelled": "CANCELLED",  # without "by UID", which Snakemake does not take for an end
}
_OF_FAILURES: dict[str | None, str] = {
    EndReason.TIMEOUT: "TIMEOUT",
    EndReason.OUT_OF_MEMORY: "OUT_OF_MEMORY",
    EndReason.LOST: "NODE_FAIL",
    EndReason.SHUTDOWN: "NODE_FAIL",
}
# Only ever an earlier attempt's: submitit would wait on for a job that had ended so.
OF_ATTEMPTS: dict[str | None, str] = {
    EndReason.PREEMPTED: "PREEMPTED",
    EndReason.REQUEUED: "REQUEUED",
}
_WHY_WAITING: dict[str | None, str] = {
    WaitReason.DEPENDENCY: "Dependency",
    WaitReason.HELD: "JobHeldUser",
    WaitReason.BEGIN: "BeginTime",
    WaitReason.RETRY: "BeginTime",
    WaitReason.RESOURCES: "Resources",
    WaitReason.PRIORITY: "Priority",
    WaitReason.BOOKING: "Reservation",
    WaitReason.LIMIT: "QOSMaxGRESPerUser",
    WaitReason.IMAGE: "Prolog",
}
_WHY_ENDED: dict[str | None, str] = {
    EndReason.EXIT: "NonZeroExitCode",
    EndReason.LOG: "NonZeroExitCode",
    EndReason.SIGNAL: "JobLaunchFailure",
    EndReason.LAUNCH: "JobLaunchFailure",
    EndReason.TIMEOUT: "TimeLimit",
    EndReason.OUT_OF_MEMORY: "OutOfMemory",
    EndReason.LOST: "NodeDown",
    EndReason.SHUTDOWN: "NodeDown",
    EndReason.DEPENDENCY: "DependencyNeverSatisfied",
}
_NO_LAUNCH, _NO_MEMORY = 53, 125  # Slurm gives these in a signal's place


def state_of(job: JobInfo) -> str:
    """One that is starting is PENDING, since submitit takes CONFIGURING for an end."""
    if job.state == "running" and job.stopping:
        return "COMPLETING"
    return (job.state == "failed" and _OF_FAILURES.get(job.reason)) or _OF_STATES[job.state]


def state_named(text: str) -> str | None:
    """By its name or its code, in any case."""
    return next((name for name, code in CODES.items() if text.upper() in (name, code)), None)


def taskq_states(states: Iterable[str]) -> list[JobState]:
    """Those in which a job may have one of these."""
    wanted = {"FAILED" if it in _OF_FAILURES.values() else it for it in states}
    wanted |= {"RUNNING"} if "COMPLETING" in wanted else set()
    return [state for state in JOB_STATES if _OF_STATES[state] in wanted]


def reason_of(job: JobInfo) -> str:
    if job.reason == WaitReason.LIMIT and (job.message or "").startswith("project "):
        return "AssocGrpGRESMinutes" if "(gpu_hours)" in (job.message or "") else "AssocGrpGRES"
    return (_WHY_ENDED if job.ended else _WHY_WAITING).get(job.reason, "None")


def exit_of(job: JobInfo) -> tuple[int, int]:
    """Its code and signal. A failure never has 0:0, and a job that runs again has no end yet."""
    if not job.ended:
        return 0, 0
    if job.reason == EndReason.OUT_OF_MEMORY:
        return 0, _NO_MEMORY
    if job.signal:
        return 0, job.signal
    if job.reason == EndReason.LAUNCH and not job.exit_code:
        return 0, _NO_LAUNCH
    return job.exit_code or int(job.state == "failed" and job.reason != EndReason.TIMEOUT), 0
