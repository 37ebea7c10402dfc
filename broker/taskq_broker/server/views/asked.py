"""What a job or an array asks for, as clients are shown it."""

from taskq_broker.model.jobs import Job
from taskq_broker.model.submissions import Submission
from taskq_protocol.messages.jobs import JobInfo, JobState
from taskq_protocol.messages.notices import DEFAULT_OCCASIONS
from taskq_protocol.messages.specs import JobSpec
from taskq_protocol.slurm.refitting import refitted
from taskq_protocol.values.homes import rehomed
from taskq_protocol.values.moments import moment
from taskq_protocol.values.targets import labels
from taskq_protocol.values.units import MIB


def as_submitted(submission: Submission, spec: JobSpec, state: JobState) -> JobInfo:
    begin = submission.template.begin
    return JobInfo(
        id=str(submission.number),
        name=spec.name,
        user=submission.user,
        project=spec.project,
        state=state,
        command=list(submission.shown_command_of(None)),
        cwd=rehomed(spec.cwd, spec.away_home, "~"),
        snapshot=spec.snapshot,
        snapshot_commit=spec.snapshot_commit,
        snapshot_dirty=spec.snapshot_dirty if spec.snapshot_commit else None,
        upload=next(iter(spec.upload.roots), None) if spec.upload else None,
        priority=spec.priority,
        gpus=spec.gpu_fraction or spec.gpus,
        gpu_mem_mib=_mib(spec.gpu_mem),
        min_gpu_mem_mib=_mib(spec.min_gpu_mem),
        gpu_models=list(spec.gpu_models),
        nodes=spec.nodes or 1,
        resources=dict(spec.resources),
        preemptible=spec.preemptible,
        interactive=bool(spec.terminal_host),
        cpus=spec.cpus,
        execution=spec.shown_fields(),
        batch=batch.shown() if (batch := refitted(spec)) else None,
        mem_mib=_mib(spec.mem),
        retries=spec.retries,
        retry_delay_seconds=spec.retry_delay,
        requeue=spec.requeue,
        service=bool(spec.service),
        needs=list(map(str, submission.needs)),
        parent=str(submission.template.parent) if submission.template.parent else None,
        begin_at=moment(begin.at) if begin else None,
        notify=labels(spec.notify),
        notify_on=list(spec.notify_on or DEFAULT_OCCASIONS) if spec.notify else [],
        submitted_at=moment(submission.submitted_at),
    )


def say_what_it_asks(info: JobInfo, submission: Submission, job: Job) -> None:
    needs = submission.requirements_of(job)
    info.gpus, info.mem_mib = needs.gpu_fraction or needs.gpus, _mib(needs.mem)
    info.gpu_mem_mib, info.min_gpu_mem_mib = _mib(needs.gpu_mem), _mib(needs.min_gpu_mem)
    info.priority, info.time_limit_seconds = job.priority, job.limit_in_force
    info.from_file = job.variation is not None


def say_what_tasks_ask(info: JobInfo, submission: Submission, example: Job) -> None:
    """Except for their GPUs, `example` speaks for tasks that differ."""
    say_what_it_asks(info, submission, example)
    info.max_running = submission.template.limit or submission.template.relayed_limit
    if span := submission.template.task_gpus:
        info.fewest_gpus, info.gpus = span


def _mib(size: int | None) -> int | None:
    return size and -(-size // MIB)
