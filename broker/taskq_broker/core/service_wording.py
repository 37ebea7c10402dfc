"""What a service's users are told of it. Everyone may read these words."""

from collections.abc import Sequence

from taskq_broker.core.cluster import Cluster
from taskq_protocol.messages.attempts import Outcome
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.values.ids import JobId

LISTEN_WIDELY = "have the service listen on 0.0.0.0"

_FATES: dict[str | None, str] = {
    None: "has ended",
    EndReason.TIMEOUT: "reached its time limit",
    EndReason.LAUNCH: "could not be started",
    EndReason.OUT_OF_MEMORY: "ran out of memory",
    EndReason.LOST: "was lost",
    EndReason.SHUTDOWN: "ended as its node shut down",
    EndReason.USER: "was cancelled",
    EndReason.IDLE: "was cancelled for wasting a GPU",
    EndReason.PREEMPTED: "made room for another job",
    EndReason.DEPENDENCY: "was stopped for what it depends on",
}


def what_became_of(cluster: Cluster, number: int, key: str | None = None) -> str:
    """Of the attempt with that key, or else of a service that has ended."""
    submission = cluster.submissions.get(number)
    job = submission.jobs.get(None) if submission else cluster.archive.job(JobId(number))
    if job is None:
        return f"its service, job {number}, has been pruned"
    attempt = next((each for each in reversed(job.attempts) if key in (None, each.key)), None)
    outcome = attempt and (attempt.outcome or attempt.failure)
    if job.cancelled_by:
        outcome = job.cancellation
    elif attempt and not outcome:
        gives_way = attempt.preempted_for or attempt.for_booking
        outcome = Outcome(EndReason.PREEMPTED) if gives_way else None
    elif key is None and not (outcome and outcome.reason == job.reason):
        outcome = Outcome(job.reason)
    return f"its service, job {number}, {_fate(outcome or Outcome())}"


def out_of_reach(nodes: Sequence[str]) -> str:
    return (
        f"what it needs listens only on the loopback of {' and '.join(nodes)}, "
        f"and it could never run beside that; {LISTEN_WIDELY}"
    )


def why_not_ready(cluster: Cluster, number: int) -> str | None:
    if not (job := cluster.services.job(number)):
        return None
    if job.stopping:
        return "it is stopping"
    if not job.attempt or job.state == "pending":
        return "it is held" if job.held else "it has yet to start"
    return cluster.services.words.get(job.attempt.key)


def _fate(outcome: Outcome) -> str:
    if outcome.reason == EndReason.EXIT:
        return f"exited with code {outcome.exit_code}"
    if outcome.reason == EndReason.SIGNAL:
        return f"was killed by signal {outcome.signal}"
    return _FATES.get(outcome.reason, "failed")
