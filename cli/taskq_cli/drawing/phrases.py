"""Short phrases about a job, which the tables share."""

import signal
from collections.abc import Iterable
from itertools import groupby, islice

from taskq import AttemptInfo, Diagnosis, JobInfo, JobState
from taskq.columns import cell_text, flattened, run_seconds
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.messages.specs import Dependency
from taskq_protocol.values.moments import time_until
from taskq_protocol.values.units import format_duration

_CONDITIONS = {
    "afterok": "after",
    "aftercorr": "after its own task of",
    "needs": "with service",
    "afterany": "after the end of",
    "afternotok": "after the failure of",
    "after": "after the start or cancellation of",
    "afterstart": "after the start of",
}


def shown_state(job: JobInfo) -> JobState:
    """To a person, an array that has begun is pending again while all its tasks wait."""
    return "pending" if job.task_counts and job.state == "running" and job.reason else job.state


def run_time(run: JobInfo | AttemptInfo) -> str | None:
    return None if (seconds := run_seconds(run)) is None else format_duration(seconds)


def outlook(job: JobInfo) -> str | None:
    """`starts in ~3h` or `ends in ~20m`."""
    moment = job.expected_start or job.expected_end
    if moment is None or not job.estimated:
        return None
    return f"{'starts' if job.expected_start else 'ends'} in ~{time_until(moment)}"


def ending(run: JobInfo | AttemptInfo) -> str | None:
    """`exit 3`, `SIGSEGV` or `timeout`."""
    if run.reason == EndReason.EXIT:
        return f"exit {run.exit_code}"
    if run.reason == EndReason.SIGNAL and run.signal:
        return signal_name(run.signal)
    return {"user": "on request", "launch": "could not start"}.get(run.reason or "", run.reason)


def log_heading(found: Diagnosis) -> str:
    if not found.of_first_rank:
        return f"the log of job {found.job} ends with"
    rank = "this rank" if found.rank is None else f"rank {found.rank}"
    return f"under torchrun in job {found.job}, {rank} failed first, on {found.node}"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def params(job: JobInfo) -> str:
    """`lr=1e-3 seed=1`."""
    return " ".join(f"{key}={value}" for key, value in (job.params or {}).items())


def result(run: JobInfo | AttemptInfo) -> str:
    """`loss=0.12 val.acc=0.9`."""
    return " ".join(f"{key}={cell_text(value)}" for key, value in flattened(run.result or {}))


def gpu_span(job: JobInfo) -> str:
    """`2`, or `0-4` for tasks that differ."""
    return str(job.gpus) if job.fewest_gpus is None else f"{job.fewest_gpus}-{job.gpus}"


def place(node: str, gpu_indices: list[int] | None) -> str:
    """`gpu1:0-3,6`."""
    return f"{node}:{ranges(gpu_indices)}" if gpu_indices else node


def ranges(numbers: Iterable[int]) -> str:
    parts = []
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(parts)


def kind_of(job: JobInfo, dependency: Dependency) -> str:
    is_service = dependency.kind == "afterstart" and dependency.id in job.needs
    return "needs" if is_service else dependency.kind


def conditions(job: JobInfo, most: int | None = None) -> str:
    """`after 1, 2; after the end of 3`."""
    by_kind: dict[str, list[str]] = {}
    alternatives = []
    for dependency in islice(job.dependencies, most):
        if dependency.alternative:
            alternatives.append(f"{_CONDITIONS[dependency.kind]} {dependency.id}")
        else:
            by_kind.setdefault(kind_of(job, dependency), []).append(dependency.id)
    parts = [f"{_CONDITIONS[kind]} {', '.join(ids)}" for kind, ids in by_kind.items()]
    parts += [" or ".join(alternatives), "after others of its name" * job.singleton]
    return "; ".join(filter(None, parts))
