"""Words for the jobs that are in another's way: for whoever waits, their owners and `doctor`."""

from collections.abc import Iterator, Sequence

from taskq_broker.core.cluster import Cluster
from taskq_broker.model.jobs import Job
from taskq_broker.scheduler.reasons.blockers import Holdup
from taskq_broker.scheduler.reservation import NEVER
from taskq_protocol.messages.checkups import Finding
from taskq_protocol.values.units import counted, format_duration, rough_duration

_JOBS_NAMED = 3
_NAME_LENGTH = 40
_FAR_OFF = 3600.0


def current_holdup(cluster: Cluster) -> Holdup | None:
    """Without a pass, as while the ledger is in trouble, a reservation may outlast its job."""
    scheduler, reservation = cluster.scheduler, cluster.scheduler.plan.reservation
    if reservation and reservation.entry in scheduler.backlog.queues.get(reservation.demand, ()):
        return None if cluster.standstill else Holdup(scheduler, reservation)
    return None


def named(cluster: Cluster, jobs: Sequence[Job]) -> str:
    """`job 1 (ann's "notebook", running for 3h, no --time), and 2 more`. All of it is public."""
    parts = [
        f"job {job.id} ({_whose(cluster, job)}, {_progress(cluster, job)})"
        for job in jobs[:_JOBS_NAMED]
    ]
    if len(jobs) > _JOBS_NAMED:
        parts.append(f"and {len(jobs) - _JOBS_NAMED:,} more")
    return ", ".join(parts)


def warning(cluster: Cluster, holdup: Holdup, job: Job, *, advising: bool) -> str | None:
    """For a job in the reserved one's way, if that costs anything. It reads on from "job 12 "."""
    idle = _idle(holdup)
    if not idle or job.stopping or job.attempt is None or holdup.only_fills_a_gap(job):
        return None
    text = f"is in the way of {_reserved(cluster, holdup)}, and {idle} for that"
    return f"{text}; {_advice(job, 'you are done with it')}" if advising else text


def findings(cluster: Cluster) -> Iterator[Finding]:
    holdup = current_holdup(cluster)
    if not (holdup and holdup.idle_gpus and holdup.jobs) or holdup.likely_wait <= _FAR_OFF:
        return
    wait = holdup.likely_wait
    start = "unknown" if wait == NEVER else f"about {rough_duration(wait)} away (estimate)"
    message = (
        f"{_idle(holdup)} for {_reserved(cluster, holdup)}, whose start is {start}; "
        f"in its way: {named(cluster, holdup.jobs)}"
    )
    first = holdup.jobs[0]
    remedy = f"ask {cluster.submissions[first.number].user} to {_advice(first, 'it is not needed')}"
    yield Finding("queue", "warning", message, remedy)


def _idle(holdup: Holdup) -> str | None:
    has_gpus = holdup.reservation.demand.gpus
    count, noun = (holdup.idle_gpus, "GPU") if has_gpus else (holdup.idle_cpus, "CPU")
    return f"{counted(count, noun)} {'is' if count == 1 else 'are'} kept idle" if count else None


def _advice(job: Job, unwanted: str) -> str:
    verb = "shorten its limit" if job.time_limit else "give it a limit"
    update = f"`taskq update {job.id} --time DURATION`"
    return f"{verb} with {update}, or run `taskq cancel {job.id}` if {unwanted}"


def _reserved(cluster: Cluster, holdup: Holdup) -> str:
    entry = holdup.reservation.entry
    return f"job {entry.id} ({_whose(cluster, cluster.scheduler.job(entry))})"


def _whose(cluster: Cluster, job: Job) -> str:
    """A name is another user's text, and must not pass for a part of the message."""
    submission = cluster.submissions[job.number]
    name = submission.name_of(job)
    if len(name) > _NAME_LENGTH:
        name = f"{name[: _NAME_LENGTH - 3]}..."
    name = "".join(each if each.isprintable() else "?" for each in name).replace('"', "'")
    return f'{submission.user}\'s "{name}"'


def _progress(cluster: Cluster, job: Job) -> str:
    attempt = job.attempt
    if attempt is None or job.stopping:
        return "stopping"
    limit = f"--time {format_duration(job.time_limit)}" if job.time_limit else "no --time"
    limit += " by default" * (job.limit_origin == "default")
    if attempt.started_at is None:
        return f"starting, {limit}"
    age = cluster.now.wall - attempt.started_at
    return f"running for {rough_duration(age) if age >= 60 else 'under 1m'}, {limit}"
