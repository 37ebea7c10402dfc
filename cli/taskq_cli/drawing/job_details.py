"""The page of `taskq show`."""

import shlex
from datetime import datetime
from typing import Any

from rich.text import Text

from taskq import AttemptInfo, AttemptUsage, Diagnosis, JobInfo, NoticeInfo
from taskq.submit.options import OPTIONS
from taskq_cli.drawing.phrases import (
    conditions,
    ending,
    log_heading,
    params,
    place,
    result,
    run_time,
    shown_state,
    signal_name,
)
from taskq_cli.drawing.table import Column, table, wrapped
from taskq_cli.drawing.terminal import cell, state_cell
from taskq_cli.outcomes import tally
from taskq_protocol.messages.batch import BatchInfo
from taskq_protocol.messages.reasons import EndReason
from taskq_protocol.slurm.sbatch import sbatch_arguments
from taskq_protocol.values.moments import time_until
from taskq_protocol.values.units import MIB, counted, format_duration, format_size

# "signal" is the one that ended it.
_LABELS = {"signal": "warned by", "keep_detached": "keep detached", "ready": "ready when"}
_FACTS = (Column(), Column(least=20, wraps=True))
_ATTEMPTS = (
    Column("ATTEMPT"),
    Column("STATE"),
    Column("STARTED"),
    Column("TIME", right=True),
    Column("WHERE", least=10),
    Column("DETAIL", least=16, wraps=True),
)


def fact_table(facts: dict[str, object]) -> list[Text]:
    rows = [
        (cell(label, "dim"), value if isinstance(value, Text) else cell(value))
        for label, value in facts.items()
        if value not in (None, "")
    ]
    return table(_FACTS, rows)


def job_details(job: JobInfo) -> list[Text]:
    lines = fact_table(job_facts(job))
    attempts = job.attempts or []
    if len(attempts) > 1 or (attempts and job.state == "pending" and attempts[0].ended_at):
        heading, *attempt_rows = table(_ATTEMPTS, [attempt_cells(attempt) for attempt in attempts])
        lines += [Text(), heading]
        for attempt, row in zip(attempts, attempt_rows, strict=True):
            lines.append(row)
            remarks = filter(None, [result(attempt), attempt.usage and _usage(attempt.usage)])
            lines += [wrapped(cell(each, "dim"), lead="  └ ") for each in remarks]
    return lines + _diagnosis(job.diagnosis) if job.diagnosis else lines


def _diagnosis(found: Diagnosis) -> list[Text]:
    """It comes last, where the eye is."""
    lines = []
    if found.log_tail:
        lines += [Text(), cell(log_heading(found), "dim")]
        lines += [wrapped(cell(line), lead="  ") for line in found.log_tail]
    elif found.log_problem:
        lines += [Text(), wrapped(cell(f"no log: {found.log_problem}", "dim"))]
    facts = {
        "cause": cell(found.message, "bold"),
        "sign": cell(None if found.evidence in found.log_tail else found.evidence),
        "try": cell(found.remedy),
    }
    rows = [(cell(label, "dim"), text) for label, text in facts.items() if text]
    return [*lines, Text(), *table(_FACTS, rows)] if rows else lines


def job_facts(job: JobInfo) -> dict[str, object]:
    reason = cell(f" ({job.reason})" if job.reason else "")
    return {
        "array" if job.task_counts else "job": cell(job.id, "bold"),
        "name": job.name,
        "user": job.user,
        "project": job.project,
        "state": state_cell(shown_state(job)) + reason,
        "why": job.message,
        "warning": cell("; ".join(job.warnings), "yellow") if job.warnings else None,
        "holds up": job.blocking and f"job {job.blocking}, which is next",
        "params": params(job),
        "result": result(job),
        "left out": job.result_problem and cell(job.result_problem, "yellow"),
        "tasks": job.task_counts and f"{tally(job.task_counts)}; see `taskq list {job.id}`",
        "max running": job.max_running,
        "command": _command(job),
        "folder": job.cwd,
        "upload": job.upload and f"it runs in a copy of {job.upload}",
        "snapshot": job.snapshot,
        "commit": job.snapshot_commit
        and f"{job.snapshot_commit} ({'dirty' if job.snapshot_dirty else 'clean'})",
        "asks for": _request(job),
        **(_batch_facts(job.batch) if job.batch else {}),
        "service": "until its last user has ended" if job.service else None,
        "priority": job.priority,
        "retries": job.retries or None,
        "requeue": "whenever it runs out of time" if job.requeue else None,
        "retry delay": job.retry_delay_seconds and format_duration(job.retry_delay_seconds),
        **{_LABELS.get(name, name): _setting(name, it) for name, it in job.execution.items()},
        "parent": job.parent and f"job {job.parent}",
        "runs": conditions(job),
        "not before": _local(job.begin_at),
        "notify": f"{', '.join(job.notify)} on {','.join(job.notify_on)}" if job.notify else None,
        "attempt": job.attempt,
        "where": _places(job.attempts[-1]) if job.attempts else None,
        "remote id": job.remote_id,
        "submitted": _local(job.submitted_at),
        "started": _local(job.started_at),
        "starts": _expected(job.expected_start, estimated=job.estimated),
        "ends": _expected(job.expected_end, estimated=job.estimated),
        "ended": _local(job.ended_at),
        "run time": run_time(job),
        "used": job.usage and _usage(job.usage),
        "exit code": job.exit_code,
        "signal": job.signal and signal_name(job.signal),
        "log": job.log_path,
        "notices": _notices(job.notices or []),
    }


def _batch_facts(batch: BatchInfo) -> dict[str, object]:
    on_each = " + ".join(map(str, batch.tasks))
    return {
        "partition": batch.partition,
        "srun starts": f"{on_each} tasks" if batch.tasks != (1,) else None,
        "sbatch": shlex.join(sbatch_arguments(batch.options)),
    }


def _notices(notices: list[NoticeInfo]) -> Text | None:
    troubled = any(each.problem for each in notices)
    text = "; ".join(f"{each.on} to {each.target}: {_fate(each)}" for each in notices)
    return cell(text, "yellow" if troubled else "") if text else None


def _fate(notice: NoticeInfo) -> str:
    if notice.problem is None:
        return "sent" if notice.state == "sent" else "on its way"
    tries = "1 try" if notice.tries == 1 else f"{notice.tries} tries"
    if notice.state == "failed":
        return f"given up after {tries} ({notice.problem})"
    when = f"at {_local(notice.next_try)}" if notice.next_try else "now"
    return f"not sent in {tries} ({notice.problem}), and tried again {when}"


def _expected(moment: datetime | None, *, estimated: bool) -> str | None:
    if moment is None:
        return None
    return f"in about {time_until(moment)} (estimate)" if estimated else f"by {_local(moment)}"


def _command(job: JobInfo) -> str:
    if job.private:
        return f"shown only to {job.user} and administrators"
    from_task_file = job.task_counts and job.command[1:] == ["-c", ""]
    return "one for each task" if from_task_file else shlex.join(job.command)


def _setting(name: str, value: Any) -> Any:
    if name == "keep_detached":
        return format_duration(value)
    return OPTIONS[name].show(value) if name in OPTIONS else value


def _request(job: JobInfo) -> str:
    gpus = counted(job.gpus, f"{'/'.join(job.gpu_models)} GPU".strip())
    if job.fewest_gpus is not None:
        gpus = f"{job.fewest_gpus} to {gpus}"
    if job.min_gpu_mem_mib:
        gpus += f" of at least {format_size(job.min_gpu_mem_mib * MIB)}"
    if job.gpu_mem_mib:
        gpus = f"{format_size(job.gpu_mem_mib * MIB)} on {gpus}"
    parts = [gpus, counted(job.cpus, "CPU"), *(f"{k}={n}" for k, n in job.resources.items())]
    if job.mem_mib:
        parts.append(f"{format_size(job.mem_mib * MIB)} of memory")
    if job.nodes > 1:
        parts.append(f"on each of {job.nodes} nodes")
    if job.preemptible:
        parts.append("preemptible")
    if job.time_limit_seconds:
        parts.append(f"at most {format_duration(job.time_limit_seconds)}")
    return ", ".join(parts)


def _usage(usage: AttemptUsage) -> str:
    parts = []
    if usage.mean_gpu_load is not None:
        parts.append(f"{usage.mean_gpu_load:.0f}% mean GPU load")
    for mib, kind in ((usage.peak_gpu_memory_mib, "GPU memory"), (usage.peak_memory_mib, "RAM")):
        if mib is not None:
            parts.append(f"{format_size(mib * MIB)} peak {kind}" if mib else f"no {kind}")
    if usage.cpu_seconds is not None:
        parts.append(f"{format_duration(usage.cpu_seconds)} CPU time")
    return ", ".join(parts)


def attempt_cells(attempt: AttemptInfo) -> list[Text]:
    return [
        cell(attempt.attempt),
        state_cell(attempt.state),
        cell(_local(attempt.started_at)),
        cell(run_time(attempt)),
        cell(_places(attempt)),
        cell(
            attempt.message
            if attempt.reason in (EndReason.LAUNCH, EndReason.LOST, EndReason.SHUTDOWN)
            else ending(attempt)
        ),
    ]


def _places(attempt: AttemptInfo) -> str:
    return " ".join(place(part.node, part.gpu_indices) for part in attempt.placements)


def _local(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None
