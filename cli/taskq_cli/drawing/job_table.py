"""The table of `taskq list`."""

from collections.abc import Sequence

from rich.text import Text

from taskq import JobInfo, TaskCounts
from taskq_cli.drawing.phrases import (
    conditions,
    ending,
    gpu_span,
    outlook,
    params,
    place,
    result,
    run_time,
    shown_state,
)
from taskq_cli.drawing.table import Column, table, wrapped
from taskq_cli.drawing.task_labels import task_labels
from taskq_cli.drawing.terminal import cell, screen_width, state_cell
from taskq_protocol.messages.reasons import WaitReason
from taskq_protocol.values.units import MIB, format_size

_COLUMNS = (
    Column("ID"),
    Column("NAME", least=12),
    Column("USER", least=8),
    Column("STATE"),
    Column("GPUS", right=True),
    Column("TIME", right=True),
    Column("DETAIL", least=16),
)
_AFTER_THE_USER = 3
_DEPENDENCIES_SHOWN = 200  # more than the widest screen has room for
_BESIDE_THE_NAME = 55  # about what the other columns take
_PLAIN_FROM_THE_ROW = (WaitReason.DEPENDENCY, WaitReason.HELD, WaitReason.STARTING)


def job_table(jobs: list[JobInfo], more: Sequence[tuple[Column, list[Text]]] = ()) -> list[Text]:
    """One row a job. `more` columns, each with its cells, go before the last."""
    labels = task_labels(jobs, screen_width() - _BESIDE_THE_NAME)
    rows = [job_cells(job, labels.get(job.id)) for job in jobs]
    for position, row in enumerate(rows):
        row[-1:-1] = [cells[position] for _, cells in more]
    columns = [*_COLUMNS[:-1], *(column for column, _ in more), _COLUMNS[-1]]
    if any(job.project for job in jobs):
        columns.insert(_AFTER_THE_USER, Column("PROJECT", least=8))
        for job, row in zip(jobs, rows, strict=True):
            row.insert(_AFTER_THE_USER, cell(job.project or "-"))
    return with_remarks(jobs, table(columns, rows))


def with_remarks(jobs: list[JobInfo], drawn: list[Text]) -> list[Text]:
    """Why a job waits goes below its row, unless the line above says the same."""
    heading, *rows = drawn
    lines, said = [heading], None
    for job, row in zip(jobs, rows, strict=True):
        lines.append(row)
        why = explanation(job)
        if why and why != said:
            lines.append(wrapped(cell(why, "dim"), lead="  └ "))
        said = why
        warnings = filter(None, [*job.warnings, job.result_problem])
        lines += [wrapped(cell(warning, "yellow"), lead="  ! ") for warning in warnings]
    return lines


def explanation(job: JobInfo) -> str | None:
    return None if job.ended or job.reason in _PLAIN_FROM_THE_ROW else job.message


def job_cells(job: JobInfo, label: str | None = None) -> list[Text]:
    """The tasks of an array are named by what they differ in."""
    line = job.command[-1] if job.from_file and job.array_id else None
    return [
        cell(job.id, "bold"),
        cell(label or line or params(job) or job.name),
        cell(job.user),
        state_cell(shown_state(job)),
        cell(_gpus(job)),
        cell(run_time(job) or "-"),
        cell(", ".join(filter(None, [detail(job), result(job) if job.ended else None]))),
    ]


def detail(job: JobInfo) -> str:
    return ", ".join(filter(None, [_standing(job), outlook(job)]))


def _gpus(job: JobInfo) -> str:
    """`2`, `0.5`, `10G` of one, `2x8` on two nodes, or `0-4` for tasks that differ."""
    factors = [str(job.nodes), gpu_span(job)]
    if job.gpu_mem_mib:
        factors.append(format_size(job.gpu_mem_mib * MIB))
    return "x".join([*(n for n in factors[:-1] if n != "1"), factors[-1]]) if job.gpus else "-"


def _standing(job: JobInfo) -> str | None:
    if shown_state(job) == "pending":
        blocked = job.reason == WaitReason.DEPENDENCY
        why = conditions(job, _DEPENDENCIES_SHOWN) if blocked else job.reason
        if not (counts := job.task_counts):
            return why
        return f"{_progress(counts) if counts.ended else f'{counts.total:,} tasks'}, {why}"
    if job.task_counts:
        return _progress(job.task_counts)
    if job.state == "running" and job.node:
        others = f" and {job.nodes - 1} more" if job.nodes > 1 else ""
        return place(job.node, job.gpu_indices) + others
    return ending(job)


def _progress(counts: TaskCounts) -> str:
    others = {"failed": counts.failed, "running": counts.running, "cancelled": counts.cancelled}
    parts = [f"{count} {state}" for state, count in others.items() if count]
    return ", ".join([f"{counts.succeeded}/{counts.total} ok", *parts])
