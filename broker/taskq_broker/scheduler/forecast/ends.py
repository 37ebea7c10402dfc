"""When an attempt that is under way is likely to end."""

from taskq_broker.model.jobs import Attempt, Job
from taskq_broker.scheduler.run_times import RunTime
from taskq_broker.scheduler.state import Scheduler

SOON = 1.0  # what is due, or overdue, is expected in so many seconds


def run_time(scheduler: Scheduler, job: Job) -> RunTime:
    return scheduler.run_times.of(scheduler.cluster.submissions[job.number], job)


def length(job: Job, run: RunTime) -> float:
    """Of an attempt that has yet to start."""
    return min(run.expected, job.time_limit or run.expected)


def likely_end(job: Job, attempt: Attempt, run: RunTime, now: float) -> float:
    if job.stopping:
        return now + SOON
    start = min(attempt.started_at or now, now)
    age = now - start
    end = max(start + round(age + run.left_after(age)), now + SOON)
    if (limit := job.limit_in_force) is None:
        return end
    return min(end, start + limit) if age < limit else now + SOON
