"""What users are shown of each other's jobs. Whatever is not named here is left out."""

from typing import Any

from msgspec.structs import replace

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.callers import Caller
from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.model.submissions import Submission
from taskq_broker.scheduler.reasons.explaining import Explanation
from taskq_broker.server.views.jobs import JobViews
from taskq_protocol.messages.attempts import Outcome
from taskq_protocol.messages.jobs import AttemptInfo, JobInfo, PlacementInfo
from taskq_protocol.messages.reasons import EndReason

_OF_A_JOB = (
    *("id", "name", "user", "array_id", "array_index", "task_counts", "dependencies", "parent"),
    *("state", "reason", "message", "warnings", "attempt", "exit_code", "signal"),
    *("submitted_at", "started_at", "ended_at", "time_limit_seconds"),
    *("expected_start", "expected_end", "estimated", "blocked_by", "blocking"),
    *("service", "ready", "needs"),
    *("begin_at", "unneeded", "stopping", "task_number", "singleton", "project"),
    *("priority", "preemptible", "retries", "retry_delay_seconds", "requeue", "interactive"),
    *("gpus", "gpu_mem_mib", "min_gpu_mem_mib", "gpu_models", "cpus", "mem_mib", "resources"),
    *("nodes", "node", "gpu_indices", "usage", "fewest_gpus", "max_running"),
)
_OF_AN_ATTEMPT = (
    *("attempt", "state", "reason", "exit_code", "signal"),
    *("started_at", "ended_at", "usage"),
)
_OF_A_PLACEMENT = ("node", "gpu_indices", "gpu_uuids", "exit_code", "signal")

# A node's or a backend's words may quote the command, a path or an option, so these stand in.
_ENDINGS: dict[str | None, str] = {
    EndReason.TIMEOUT: "reached its time limit",
    EndReason.LAUNCH: "it could not be started",
    EndReason.OUT_OF_MEMORY: "ran out of memory",
    EndReason.LOG: "some of its output could not be written",
    EndReason.LOST: "its exit code is unknown",
    EndReason.SHUTDOWN: "ended because its node was shutting down",
    EndReason.PREEMPTED: "made room for another job",
    EndReason.REQUEUED: "requeued on request",
    EndReason.BACKEND: "cancelled by its relay's scheduler",
}
_WORDED_BY_THE_BROKER = (EndReason.USER, EndReason.IDLE, EndReason.DEPENDENCY)


def sees_all_of(cluster: Cluster, viewer: Caller | None, owner: str | None) -> bool:
    if cluster.config.show_commands:
        return True
    return viewer is not None and (viewer.admin or viewer.user == owner)


def public_message(
    reason: str | None, message: str | None, exit_code: int | None, signal: int | None
) -> str | None:
    """Of an event. That of a job's end has no exit code to word it from."""
    if reason in _WORDED_BY_THE_BROKER:
        return message
    is_bare = reason in (EndReason.EXIT, EndReason.SIGNAL) and not (exit_code or signal)
    return None if is_bare else _ending(reason, exit_code, signal)


class PublicViews(JobViews):
    _quotes_nodes = False

    def job(self, submission: Submission, job: Job, *, with_attempts: bool = False) -> JobInfo:
        return _public(super().job(submission, job, with_attempts=with_attempts))

    def array(self, submission: Submission, example: Job) -> JobInfo:
        return _public(super().array(submission, example))

    def _say_why(self, info: JobInfo, submission: Submission, job: Job) -> None:
        super()._say_why(info, submission, job)
        if job.ended and job.reason not in _WORDED_BY_THE_BROKER:
            outcome = (job.attempts[-1].outcome if job.attempts else None) or Outcome()
            info.message = _ending(job.reason, outcome.exit_code, outcome.signal)

    def _why_waiting(self, submission: Submission, job: Job) -> Explanation:
        if job.unfit_nodes:
            job = replace(job, unfit_nodes=dict.fromkeys(job.unfit_nodes, "it could not start"))
        return super()._why_waiting(submission, job)

    def _failure(self, outcome: Outcome) -> str | None:
        return _ending(outcome.reason, outcome.exit_code, outcome.signal) or "it failed"

    def _words(self, attempt: Attempt) -> list[str]:
        return []


def _public(info: JobInfo) -> JobInfo:
    # Empty rather than absent, since older clients require them.
    public = JobInfo(command=[], cwd="", private=True, **_only(_OF_A_JOB, info))
    public.attempts = info.attempts and list(map(_public_attempt, info.attempts))
    public.batch = info.batch and replace(info.batch, options={})
    return public


def _public_attempt(info: AttemptInfo) -> AttemptInfo:
    return AttemptInfo(
        message=_ending(info.reason, info.exit_code, info.signal),
        placements=[PlacementInfo(**_only(_OF_A_PLACEMENT, each)) for each in info.placements],
        **_only(_OF_AN_ATTEMPT, info),
    )


def _ending(reason: str | None, exit_code: int | None, signal: int | None) -> str | None:
    if reason == EndReason.EXIT:
        return f"exited with code {exit_code}"
    return f"killed by signal {signal}" if reason == EndReason.SIGNAL else _ENDINGS.get(reason)


def _only(names: tuple[str, ...], info: object) -> dict[str, Any]:
    return {name: getattr(info, name) for name in names}
